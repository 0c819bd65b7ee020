"""The rate limit fields, as an independent parser reads them, and under two limits at once."""

import json
from pathlib import Path

import http_sf
import pytest
from http_apps import ASGI_KINDS, KINDS, build, fastapi_app, flask_app
from http_support import assert_fields_once, call, private, until

import rlimit

SUITE = Path(__file__).parents[5] / "shared/data/structured-field-tests"


def parsed(response, name):
    [(label, parameters)] = http_sf.parse(response.headers[name].encode(), tltype="list")
    assert type(label) is str
    assert all(type(value) is int and value >= 0 for value in parameters.values())
    return label, parameters


@pytest.mark.parametrize(
    ("limits", "label", "policy", "state"),
    [
        ("100/minute", "default", {"q": 100, "w": 60}, {"r": 99, "t": 60}),
        ("9_a.B-c: 5/15min", "9_a.B-c", {"q": 5, "w": 900}, {"r": 4, "t": 900}),
        ("loose: 9/s; tight: 2/hour", "tight", {"q": 2, "w": 3600}, {"r": 1, "t": 3600}),
        ("10/100ms", "default", {"q": 100, "w": 1}, {"r": 9, "t": 1}),
        ("10/1500ms fixed_window", "default", {"q": 20, "w": 3}, {"r": 9, "t": 2}),
        ("10/minute token_bucket burst=50", "default", {"q": 50, "w": 300}, {"r": 49, "t": 6}),
        ("2/s leaky_bucket", "default", {"q": 2, "w": 1}, {"r": 0, "t": 1}),
        (f"{2**48}/3660d", "default", {"q": 2**48, "w": 316224000}, {"r": 2**48 - 1, "t": 316224000}),
        ("0/minute", "default", {"q": 0, "w": 60}, {"r": 0, "t": 60}),
    ],
)
@pytest.mark.parametrize("kind", ["asgi", "wsgi"])
def test_the_fields_are_structured_fields(kind, limits, label, policy, state):
    response = call(build(kind, private(limits)))
    assert parsed(response, "RateLimit-Policy") == (label, policy)
    assert parsed(response, "RateLimit") == (label, {**state, "a": state["r"], "w": state["t"]})
    assert state["r"] <= int(response.headers["X-RateLimit-Limit"]) <= policy["q"]


@pytest.mark.data
def test_the_parser_passes_the_working_groups_suite():
    cases = [case for file in SUITE.glob("*.json") for case in json.loads(file.read_text())]
    assert len(cases) == 235
    for case in cases:
        try:
            value = http_sf.parse(", ".join(case["raw"]).encode(), tltype=case["header_type"])
        except ValueError:
            assert case.get("must_fail") or case.get("can_fail"), case["name"]
            continue
        assert not case.get("must_fail"), case["name"]
        canonical = ", ".join(case.get("canonical", case["raw"]))
        assert (http_sf.ser(value) if canonical else ", ".join(value)) == canonical, case["name"]


def test_any_framework_can_have_the_same_headers():
    limiter = private("1/minute")
    app = build("wsgi", private("1/minute"))
    for _ in range(2):
        headers, response = rlimit.http.headers(limiter.hit()), call(app)
        assert abs(int(headers.pop("X-RateLimit-Reset")) - int(response.headers["X-RateLimit-Reset"])) < 30
        assert headers == {name: response.headers[name] for name in headers}
    assert rlimit.http.retry_after(429, headers) == 60


@pytest.mark.parametrize(("cache_control", "count"), [("public, max-age=60", 0), ("private, max-age=60", 5)])
def test_a_response_for_shared_caches_has_no_figures(cache_control, count):
    def page(environ, start_response):
        start_response("200 OK", [("Cache-Control", cache_control)])
        return []

    response = call(rlimit.wsgi.RateLimitMiddleware(page, private("1/s")))
    assert sum("ratelimit" in name for name in response.headers) == count


def test_a_refusal_resets_when_it_says_to_retry():
    clock = rlimit.ManualClock()
    app = build("wsgi", private("2/minute", clock))
    call(app)
    clock.advance(20)
    call(app)
    refusal = call(app)
    assert (refusal.headers["Retry-After"], refusal.headers["RateLimit"]) == (
        "40",
        '"default";r=0;t=40;a=0;w=40',
    )


def test_a_cost_that_never_fits_has_no_time_to_retry():
    response = call(build("wsgi", private("2/minute"), cost=3, max_wait=float("inf")))
    assert response.status_code == 429
    assert "Retry-After" not in response.headers
    assert "ever allows" in response.json()["detail"]


def test_neither_labels_nor_keys_reach_a_response_as_markup():
    with pytest.raises(ValueError, match="label"):
        rlimit.SlidingWindow(1, 1, label='a"\r\nSet-Cookie: b')
    app = build("asgi", private("1/minute"), key=lambda _: '"\r\nSet-Cookie: <script>')
    call(app)
    refusal = call(app)
    assert refusal.status_code == 429
    assert "Cookie" not in f"{refusal.headers.raw}{refusal.text}"


def within(kind, app_wide, route, **route_options):
    middleware = rlimit.asgi if kind in ASGI_KINDS else rlimit.wsgi
    return middleware.RateLimitMiddleware(build(kind, route, **route_options), app_wide)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("app_count", "route_count", "tighter"), [(2, 5, "app"), (5, 2, "route")])
def test_under_two_limits_each_is_charged_once_and_the_tighter_shows(kind, app_count, route_count, tighter):
    app_wide, route = private(f"app: {app_count}/minute"), private(f"route: {route_count}/minute")
    app = within(kind, app_wide, route)
    first = call(app)
    assert app_wide.peek("192.0.2.1", 0).remaining == app_count - 1
    assert route.peek("192.0.2.1", 0).remaining == route_count - 1
    for response, status, left in (first, 200, 1), (call(app, "/missing"), 404, 0), (call(app), 429, 0):
        assert_fields_once(response)
        assert (response.status_code, response.headers["RateLimit"]) == (
            status,
            f'"{tighter}";r={left};t=60;a={left};w=60',
        )


@pytest.mark.parametrize("kind", KINDS)
def test_one_limiter_in_two_places_is_charged_once(kind):
    limiter = private("2/minute")
    app = within(kind, limiter, limiter)
    assert [call(app).status_code for _ in range(3)] == [200, 200, 429]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("app_wide", "route"),
    [
        ("9/day", "2/day"),
        ("2/day", "9/day"),
        ("2/day", "9/day; 9/week"),
        ("9/day token_bucket", "20/day token_bucket burst=2"),
    ],
)
def test_a_route_with_other_numbers_counts_once_and_keeps_both(kind, app_wide, route):
    api = private(app_wide)
    app = within(kind, api, api.with_limits(route))
    responses = [call(app) for _ in range(3)]
    assert [(it.status_code, it.headers["X-RateLimit-Remaining"]) for it in responses] == [
        (200, "1"),
        (200, "0"),
        (429, "0"),
    ]
    assert api.usage("192.0.2.1")[0].used == 2


@pytest.mark.parametrize("kind", ["fastapi", "flask", "django_asgi", "django_asgi_async"])
def test_two_limiters_of_one_name_count_once_and_hold_one_permit(kind, redis):
    api = rlimit.Limiter("5 concurrent; 9/day; 50/week", **redis)
    app = within(kind, api, rlimit.Limiter("1 concurrent; 2/day", **redis))
    for status, count in (200, 1), (200, 2), (429, 2):
        assert call(app).status_code == status
        until(lambda: api.usage("192.0.2.1")[0].used == 0, "the permit")
        assert [each.used for each in api.usage("192.0.2.1")] == [0, count, count]


@pytest.mark.parametrize("kind", ["fastapi", "flask"])
def test_another_key_or_cost_is_a_charge_of_its_own(kind):
    api = private("9/day")
    call(within(kind, api, api.with_limits("5/day"), key=lambda _: "alice"))
    call(within(kind, api, api.with_limits("5/day"), cost=2))
    assert [api.usage(key)[0].used for key in ("alice", "192.0.2.1")] == [1, 4]


@pytest.mark.parametrize("kind", ["fastapi", "flask"])
def test_a_refusal_is_tighter_than_any_admission(kind):
    app = within(kind, private("app: 2/minute"), private("route: 9/minute"), cost=5)
    call(app)
    assert call(app).headers["RateLimit"] == '"route";r=4;t=60;a=4;w=60'


@pytest.mark.parametrize("limits", [("a: 1/minute", "b: 1/hour"), ("b: 1/hour", "a: 1/minute")])
def test_of_two_limits_on_a_route_with_as_much_left_the_longer_shows(limits):
    outer, inner = (rlimit.flask.limit(private(text)) for text in limits)
    dependencies = [rlimit.fastapi.limit(private(text)) for text in limits]
    for app in flask_app(lambda view: outer(inner(view))), fastapi_app(dependencies):
        response = call(app)
        assert_fields_once(response)
        assert response.headers["RateLimit"] == '"b";r=0;t=3600;a=0;w=3600'
