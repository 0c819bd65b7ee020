"""Flask's own exceptions, extensions and decorators."""

import flask
import flask_caching
import flask_cors
import pytest
from http_apps import flask_app
from http_support import assert_fields_once, call, private, statuses

from rlimit.flask import limit, setup


def test_a_refusal_reaches_the_applications_handler_unless_the_hook_answers():
    for on_refusal, text in (None, "handler"), (lambda *_: ("hook", 429), "hook"):
        app = flask_app(limit(private("1/minute"), on_refusal=on_refusal))
        app.errorhandler(429)(lambda error: ("handler", error.code))
        call(app)
        response = call(app)
        assert (response.status_code, response.text, response.headers["Retry-After"]) == (429, text, "60")
        assert_fields_once(response)


def test_a_view_that_runs_twice_leaves_the_applications_permit_alone():
    app, api = flask.Flask(__name__), private("1 concurrent")
    setup(app, limiter=api)
    part = limit(private("9/day"))(lambda: api.usage("192.0.2.1")[0].used)
    app.get("/")(lambda: [part(), part()])
    response = call(app, "/")
    assert (response.json(), response.headers["X-RateLimit-Limit"]) == ([1, 1], "1")


def test_a_hook_that_raises_keeps_its_own_wait():
    app = flask_app(limit(private("0/minute"), on_refusal=lambda *_: flask.abort(429, retry_after=777)))
    response = call(app)
    assert response.headers.get_list("Retry-After") == ["777"]
    assert_fields_once(response)


@pytest.mark.parametrize("method", ["cached", "memoize"])
@pytest.mark.parametrize("on_refusal", [None, lambda *_: ("hook", 429), lambda *_: flask.abort(429)])
def test_a_cache_keeps_neither_a_refusal_nor_a_clients_figures(on_refusal, method, caplog):
    app = flask.Flask(__name__)
    cache = flask_caching.Cache(app, config={"CACHE_TYPE": "SimpleCache"})

    @app.get("/")
    @getattr(cache, method)(timeout=600)
    @limit(private("1/hour"), on_refusal=on_refusal)
    def page():
        return flask.Response("fine")

    call(app, "/")
    cache.clear()
    assert [call(app, "/", peer=peer).status_code for peer in ("192.0.2.1", "192.0.2.2")] == [429, 200]
    assert "RateLimit" not in call(app, "/", peer="192.0.2.3").headers
    assert not caplog.records


def test_a_preflight_is_free_and_a_refusal_has_its_cors_header():
    app = flask_app(lambda view: view)
    setup(app, limiter=private("2/minute"))
    flask_cors.CORS(app)
    origin = {"Origin": "http://page.test"}
    assert statuses(app, 1, method="OPTIONS", headers={**origin, "Access-Control-Request-Method": "GET"}) == [
        200
    ]
    responses = [call(app, headers=origin) for _ in range(3)]
    assert [response.status_code for response in responses] == [200, 200, 429]
    assert all("Access-Control-Allow-Origin" in response.headers for response in responses)


def test_a_views_options_go_before_the_defaults():
    app = flask_app(limit(private("1/minute"), headers=True))
    setup(app, key=lambda _: "everyone", headers=False)
    assert_fields_once(call(app))
    assert call(app, peer="192.0.2.2").status_code == 429


@pytest.mark.parametrize("way", ["route", "blueprint", "add_url_rule", "between"])
def test_a_limit_above_its_route_is_an_error(way):
    app = flask.Flask(__name__)
    app.testing = True
    owner = flask.Blueprint("api", __name__) if way == "blueprint" else app

    def view():
        pytest.fail("the view ran with no limit")

    if way == "add_url_rule":
        app.add_url_rule("/", view_func=view)
    else:
        owner.get("/")(view)
    limit(private("1/s"))(flask.stream_with_context(view) if way == "between" else view)
    if way == "blueprint":
        app.register_blueprint(owner)
    with pytest.raises(TypeError, match=r"below @app\.route"):
        call(app, "/")


def test_a_view_may_be_limited_late_or_on_only_one_route():
    def view():
        return ""

    first, second = flask.Flask(__name__), flask.Flask(__name__)
    first.get("/")(view)
    second.get("/")(view)
    second.add_url_rule("/limited", "limited", limit(private("1/s"))(view))
    assert statuses(second, 2, "/") + statuses(second, 2, "/limited") == [200, 200, 200, 429]
    first.view_functions["view"] = limit(private("1/s"))(view)
    assert statuses(first, 2, "/") == [200, 429]
