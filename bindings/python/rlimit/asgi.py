"""Rate limiting for any ASGI application: FastAPI, Starlette, Litestar, Django."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from rlimit import Limiter
from rlimit._http._native import Clients, StampingSend
from rlimit._http.exchange import App, Exchange, Receive, Scope, Send
from rlimit._http.gate import Gate
from rlimit._http.refusal import Stopped
from rlimit._http.request import BaseRequest, Headers

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from rlimit._http.gate import Options

__all__ = ["RateLimitMiddleware", "Request"]

_LIMITED = frozenset({"http", "websocket"})


class Request(BaseRequest):
    """What the middleware's functions are given. It is also a mapping of the scope."""

    __slots__ = ()

    @property
    def scope(self) -> Scope:
        """The ASGI scope."""
        return self._record

    @property
    def method(self) -> str:
        return str(self._record.get("method", "GET"))

    @property
    def path(self) -> str:
        return str(self._record["path"])

    @property
    def headers(self) -> Headers:
        return Headers(
            (name.decode("latin-1"), value.decode("latin-1")) for name, value in self._record["headers"]
        )


class RateLimitMiddleware:
    """Limits every HTTP request and WebSocket handshake, by the client's address unless `key` says otherwise.

    The options are `key`, `cost`, `exempt`, `trusted_proxies`, `max_wait` and `on_refusal`. That hook may be
    async, and gives an ASGI application, such as a Starlette response, or None for the usual 429.
    """

    def __init__(
        self, app: App, limiter: Limiter | Callable[[Request], Limiter], **options: Unpack[Options[Request]]
    ) -> None:
        self.app = app
        self._gate: Gate[Any] = Gate(limiter, Clients.of_scope, **options)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] not in _LIMITED:
            return await self.app(scope, receive, send)
        gate = self._gate
        request = Request(scope, gate.address) if gate.reads_request else None
        try:
            decision = gate.begin(request, scope)
            if isinstance(decision, tuple):
                exchange = Exchange(receive, send)
                receive = exchange.receive
                decision = await gate.finish(request, scope, exchange.queue, decision)
        except Stopped as stopped:
            return await Exchange(receive, send).answer(scope, stopped)
        return await self.app(scope, receive, send if decision is None else StampingSend(decision, send))
