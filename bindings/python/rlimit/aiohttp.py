"""A middleware that keeps an aiohttp client session to a rate limit, and waits when the server says to."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable
from datetime import timedelta

from aiohttp import ClientHandlerType, ClientMiddlewareType, ClientRequest, ClientResponse, MultipartWriter
from aiohttp.payload import IOBasePayload, Payload

from rlimit import Limiter
from rlimit._client.mode import ASYNCIO
from rlimit._client.options import DEFAULT_MAX_PAUSE, DEFAULT_RETRIES, Cost, Key, checked_options
from rlimit._client.pool import Pool, Pools
from rlimit._client.throttle import ClientThrottle, Headers, Turn

__all__ = ["middleware"]


def middleware(
    limiter: Limiter,
    *,
    key: Callable[[ClientRequest], Key | None] | None = None,
    cost: Cost | Callable[[ClientRequest], Cost] = 1,
    settle: Callable[[ClientResponse], Cost | Awaitable[Cost | None] | None] | None = None,
    retries: int = DEFAULT_RETRIES,
    max_pause: float | timedelta = DEFAULT_MAX_PAUSE,
    max_wait: float | timedelta | None = None,
    follow_headers: bool = True,
) -> ClientMiddlewareType:
    """Waits its turn before each request, by host: `ClientSession(middlewares=[middleware(limiter)])`."""
    options = checked_options(
        limiter, key, cost, settle, retries, max_pause, max_wait, follow_headers, settle_may_be_async=True
    )
    throttle, pools = _Throttle(options, is_async=True), Pools(ASYNCIO)
    # These stay alive, or each request in a series would make them anew.
    latest: list[Pool] = []

    async def rate_limit(request: ClientRequest, handler: ClientHandlerType) -> ClientResponse:
        connector = request.session.connector
        assert connector is not None, "only a closed session has none"
        sizes = (request.connection_key, connector.limit_per_host), (None, connector.limit)
        latest[:] = bounded = [pools.get((connector, host), size) for host, size in sizes if size]
        return await throttle.send(request, handler, bounded)

    return rate_limit


class _Throttle(ClientThrottle[ClientRequest, ClientResponse]):
    def method_and_host(self, request: ClientRequest) -> tuple[str, str]:
        return request.method, request.url.raw_host or ""

    def status_and_headers(self, response: ClientResponse) -> tuple[int, Headers]:
        return response.status, response.raw_headers

    def rewind(self, request: ClientRequest) -> bool:
        return isinstance(request.body, bytes) or _can_resend(request.body)

    async def discard(self, response: ClientResponse) -> None:
        response.release()
        # The body must not still be being written when it is rewound.
        await response.wait_for_close()

    async def attach(self, turn: Turn, request: ClientRequest, response: ClientResponse) -> None:
        if self.options.settle:
            cost = self.options.settle(response)
            await turn.settle(await cost if inspect.isawaitable(cost) else cost)
        if response.connection is None:
            await turn.aclose()
        else:
            response.connection.add_callback(turn.close)


def _can_resend(body: Payload) -> bool:
    """aiohttp rewinds a file itself, but finds out that it cannot only after it has sent the headers."""
    if isinstance(body, MultipartWriter):
        return all(_can_resend(part) for part, _, _ in body)
    if isinstance(body, IOBasePayload):
        return not body._value.closed and body._value.seekable()
    # An iterator has no size, and is `consumed` only at its end.
    return body.size is not None and not body.consumed
