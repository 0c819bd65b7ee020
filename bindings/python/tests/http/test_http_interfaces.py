"""What is particular to ASGI, to WSGI or to one framework, and the checks of options."""

import asyncio
import socket
import subprocess
import sys
from typing import Annotated

import flask.views
import pytest
from fastapi import Depends, FastAPI
from fastapi.middleware.cors import CORSMiddleware
from http_apps import build, django_app, fastapi_app, set_up_django
from http_support import assert_fields_once, call, private
from werkzeug.serving import make_server

import rlimit
from rlimit import asgi, wsgi

START = {"type": "http.response.start", "status": 200}


def scope_of(kind="http", path="/", **more):
    return {"type": kind, "path": path, "client": ("192.0.2.1", 5000), "headers": [], **more}


async def exchange(app, scope, inbox=None):
    sent = []

    async def send(message):
        sent.append(message)

    await app(scope, (inbox or asyncio.Queue()).get, send)
    return sent


async def ok(scope, receive, send):
    await send(START)


async def coroutine(request):
    return False


def test_importing_needs_no_framework():
    code = """if True:
        import sys, rlimit
        assert not [name for name in sys.modules if name in ("asyncio", "rlimit.asgi", "rlimit._http")]
        rlimit.asgi, rlimit.wsgi
        frameworks = "fastapi starlette flask werkzeug django httpx requests typing_extensions"
        assert not set(frameworks.split()) & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_an_asgi_stream_has_one_start_and_is_not_held_back():
    sent = []

    async def send(message):
        sent.append(message)

    async def stream(scope, receive, send):
        await send(START)
        for count in range(3):
            await send({"type": "http.response.body", "body": b"x", "more_body": count < 2})
            assert len(sent) == count + 2

    asyncio.run(asgi.RateLimitMiddleware(stream, private("1/s"))(scope_of(), None, send))
    assert [message["type"] for message in sent] == ["http.response.start", *["http.response.body"] * 3]
    assert len(sent[0]["headers"]) == 5
    assert "headers" not in START


def test_a_wsgi_body_is_passed_on_as_it_is():
    def stream(environ, start_response):
        start_response("200 OK", own_headers)
        yield b"a"
        pytest.fail("the body was read ahead")

    started, own_headers = [], [("Content-Type", "text/plain")]
    body = wsgi.RateLimitMiddleware(stream, private("1/s"))({}, lambda *start: started.append(start))
    assert next(body) == b"a"
    assert (len(started), len(started[0][1]), len(own_headers)) == (1, 6, 1)


def test_a_refused_head_request_has_no_body():
    response = call(build("wsgi", private("0/s")), method="HEAD")
    assert (response.status_code, response.content) == (429, b"")


def test_lifespan_events_pass_uncharged():
    assert asyncio.run(exchange(asgi.RateLimitMiddleware(ok, private("0/s")), {"type": "lifespan"})) == [
        START
    ]


def test_a_server_that_cannot_deny_a_handshake_closes_it():
    [message] = asyncio.run(exchange(asgi.RateLimitMiddleware(ok, private("0/s")), scope_of("websocket")))
    assert message["type"] == "websocket.close"


def test_a_scope_that_is_used_again_is_charged_again():
    app, scope = asgi.RateLimitMiddleware(ok, private("2/minute")), scope_of()
    assert [asyncio.run(exchange(app, scope))[0]["status"] for _ in range(3)] == [200, 200, 429]


def test_a_waiting_request_holds_only_so_much_of_its_body():
    async def main():
        limiter = rlimit.Limiter("1/hour", store="memory")
        limiter.hit("192.0.2.1")
        inbox, chunks = asyncio.Queue(), [bytes([number]) * 2**16 for number in range(64)]
        for chunk in chunks:
            inbox.put_nowait({"type": "http.request", "body": chunk, "more_body": True})

        async def read(scope, receive, send):
            assert [(await receive())["body"] for _ in chunks] == chunks
            await send(START)

        request = asyncio.create_task(
            exchange(asgi.RateLimitMiddleware(read, limiter, max_wait=3600), scope_of(), inbox)
        )
        await asyncio.sleep(0.05)
        while inbox.qsize() == 64:
            await asyncio.sleep(0.01)
        assert inbox.qsize() == 48
        limiter.reset("192.0.2.1")
        assert (await request)[0]["status"] == 200

    asyncio.run(main())


@pytest.mark.parametrize("kind", ["asgi", "fastapi"])
@pytest.mark.parametrize("reads_body", [True, False])
def test_the_end_of_a_wait_loses_no_message_and_leaves_no_task(kind, reads_body):
    async def main():
        limiter = rlimit.Limiter("1/hour", store="memory")
        limiter.hit("192.0.2.1")
        chunks, sent = [b"a", b"b"], []

        async def receive():
            # Like Starlette's function middleware, it takes a message and only then yields to the loop.
            chunk = chunks.pop(0)
            limiter.reset("192.0.2.1")
            await asyncio.sleep(0.05 if reads_body else 3600)
            return {"type": "http.request", "body": chunk, "more_body": bool(chunks)}

        async def send(message):
            sent.append(message)

        path, method = ("/echo", "POST") if reads_body else ("/item/1", "GET")
        scope = scope_of(path=path, method=method, query_string=b"")
        await build(kind, limiter, max_wait=3600)(scope, receive, send)
        assert sent[1]["body"] == (b"ab" if reads_body else b'{"number":1}')
        await asyncio.sleep(0)
        assert len(asyncio.all_tasks()) == 1

    asyncio.run(main())


@pytest.mark.parametrize("kind", ["asgi", "fastapi"])
def test_a_client_that_leaves_the_queue_is_no_error_for_middleware_or_server(kind):
    limiter = rlimit.Limiter("1/hour", store="memory")
    limiter.hit("192.0.2.1")
    bare, wrapped = (build(kind, limiter, max_wait=3600) for _ in range(2))
    wrapped.middleware("http")(lambda request, call_next: call_next(request))
    scope, sent = scope_of(path="/item/1", method="GET", query_string=b""), []

    async def receive():
        return {"type": "http.disconnect"}

    async def send(message):
        sent.append(message)

    async def send_to_nobody(message):
        raise ConnectionResetError

    asyncio.run(wrapped(dict(scope), receive, send))
    assert sent[0]["status"] == 499
    asyncio.run(bare(dict(scope), receive, send_to_nobody))


def test_werkzeugs_server_sees_a_waiting_client_leave():
    limiter = rlimit.Limiter("1/hour", store="memory")
    limiter.hit("127.0.0.1")
    server = make_server("127.0.0.1", 0, build("flask", limiter, max_wait=3600))
    with server, socket.create_connection(("127.0.0.1", server.port)) as client:
        client.sendall(b"GET /item/1 HTTP/1.0\r\n\r\n")
        client.shutdown(socket.SHUT_WR)
        server.handle_request()
        assert b" 499 " in client.recv(100)


def test_a_full_queue_refuses_and_the_rest_leave_in_order():
    async def main():
        served = []

        async def serve(scope, receive, send):
            served.append(scope["path"])
            await send(START)

        app = asgi.RateLimitMiddleware(serve, private("1/s leaky_bucket capacity=4"))
        replies = await asyncio.gather(*(exchange(app, scope_of(path=number)) for number in range(6)))
        assert [reply[0]["status"] for reply in replies] == [200, 200, 200, 200, 429, 429]
        assert served == [0, 1, 2, 3]

    asyncio.run(main())


def test_a_silent_store_holds_up_no_other_request():
    async def main(port):
        limiter = rlimit.Limiter("1/s", name="silent", store=f"redis://127.0.0.1:{port}")
        app = asgi.RateLimitMiddleware(ok, limiter, exempt=lambda request: request.path == "/free")
        limited = asyncio.create_task(exchange(app, scope_of()))
        await asyncio.sleep(0)
        assert await exchange(app, scope_of(path="/free")) == [START]
        assert not limited.done()
        assert (await limited)[0]["status"] == 503

    with socket.create_server(("127.0.0.1", 0)) as silent:
        asyncio.run(main(silent.getsockname()[1]))


@pytest.mark.parametrize(("kind", "own_name"), [("asgi", "query_string"), ("wsgi", "QUERY_STRING")])
def test_the_middlewares_request(kind, own_name):
    seen = []

    def note(request):
        seen.extend(
            [request.method, request.path, request.address, request.headers["x-API-key"], own_name in request]
        )

    app = build(kind, private("1/s"), key=note)
    call(app, "/item/1?a=b", peer="2001:db8::1", headers={"X-Api-Key": "k"})
    assert seen == ["GET", "/item/1", "2001:db8::/64", "k", True]


def test_a_repeated_header_gives_no_fresh_key():
    app = build("asgi", private("1/minute"), key=lambda request: request.headers.get("x-api-key"))
    assert [call(app, headers=[("x-api-key", "k"), ("x-api-key", more)]).status_code for more in "ab"] == [
        200,
        429,
    ]


def test_a_fastapi_route_can_settle_its_decision():
    app = FastAPI()

    @app.get("/login/{password}")
    def login(
        password: str, attempt: Annotated[rlimit.Decision, Depends(rlimit.fastapi.limit(private("1/hour")))]
    ):
        if password == "right":
            attempt.settle(0)

    passwords = ["right", "right", "wrong", "right"]
    assert [call(app, f"/login/{password}").status_code for password in passwords] == [200, 200, 200, 429]
    assert len(app.openapi()["paths"]["/login/{password}"]["get"]["parameters"]) == 1


def test_fastapi_refusals_pass_through_middleware_in_a_mounted_app():
    app = FastAPI()
    app.mount("/v1", fastapi_app([rlimit.fastapi.limit(private("1/minute"))]))
    app.add_middleware(CORSMiddleware, allow_origins=["*"])

    @app.middleware("http")
    async def pass_on(request, call_next):
        return await call_next(request)

    for status in 422, 429:
        response = call(app, "/v1/item/not-a-number", headers={"Origin": "http://page.test"})
        assert (response.status_code, response.headers["Access-Control-Allow-Origin"]) == (status, "*")
        assert_fields_once(response)


@pytest.mark.parametrize("is_asgi", [False, True])
def test_django_class_based_views(is_asgi):
    set_up_django()
    from django.http import HttpResponse
    from django.urls import path
    from django.utils.decorators import method_decorator
    from django.views import View

    class Plain(View):
        def get(self, request):
            return HttpResponse(request.META["rlimit.decision"].remaining)

    class Async(View):
        async def get(self, request):
            return Plain.get(self, request)

    def limited(base, method):
        limit = rlimit.django.limit(private("1/minute"))
        if method is None:
            return limit(base.as_view())
        return method_decorator(limit, name=method)(type("Limited", (base,), {})).as_view()

    views = [limited(base, method) for base in (Plain, Async) for method in (None, "get", "dispatch")]
    app = django_app(
        lambda view: view, is_asgi, [path(str(number), view) for number, view in enumerate(views)]
    )
    for number in range(len(views)):
        first, second = call(app, f"/{number}"), call(app, f"/{number}")
        assert (first.status_code, first.text, second.status_code) == (200, "0", 429)
        assert_fields_once(first)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"limiter": "1/s"}, TypeError, "limiter is an rlimit.Limiter"),
        ({"key": "X-Api-Key"}, TypeError, "key is a function"),
        ({"key": coroutine}, TypeError, "key must be a plain function"),
        ({"exempt": coroutine}, TypeError, "exempt must be a plain function"),
        ({"exempt": ["/health"]}, TypeError, "exempt is a function"),
        ({"cost": 1.5}, TypeError, "cost is an int"),
        ({"cost": -1}, ValueError, "cost cannot be negative"),
        ({"cost": 2**60}, ValueError, r"2\^48"),
        ({"cost": {"tokens": 5}}, ValueError, '"tokens"'),
        ({"cost": -1, "limiter": lambda _: None}, ValueError, "cost cannot be negative"),
        ({"trusted_proxies": 1}, ValueError, "a trusted proxy is an address"),
        ({"max_wait": "5"}, TypeError, "max_wait is seconds"),
        ({"max_wait": float("nan")}, ValueError, "max_wait must be 0 or more"),
        ({"trusted_proxy": "10.0.0.1"}, TypeError, "trusted_proxy"),
    ],
)
def test_a_bad_option_fails_at_start_up(options, error, message):
    with pytest.raises(error, match=message):
        asgi.RateLimitMiddleware(ok, **{"limiter": private("1/s"), **options})


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"limiter": lambda _: None}, TypeError, "not NoneType"),
        ({"limiter": lambda _: rlimit.Limiter("1/s")}, ValueError, "four times the limit"),
        ({"key": lambda _: 42}, TypeError, "int"),
        ({"exempt": lambda _: asyncio.Future()}, TypeError, "would exempt every request"),
    ],
)
def test_a_bad_answer_from_a_function_admits_nothing(options, error, message):
    with pytest.raises(error, match=message):
        asyncio.run(
            exchange(asgi.RateLimitMiddleware(ok, **{"limiter": private("1/s"), **options}), scope_of())
        )


def test_a_decorator_refuses_what_it_would_not_limit():
    set_up_django()
    from django.urls import include
    from django.views import View

    for helper, others in [
        (rlimit.flask, [flask.Blueprint("api", __name__), flask.Flask(__name__), flask.views.MethodView]),
        (rlimit.django, [include([]), View]),
    ]:
        for other in others:
            with pytest.raises(TypeError, match="one view function"):
                helper.limit(private("1/s"))(other)
