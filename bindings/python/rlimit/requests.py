"""An adapter that keeps a requests session to a rate limit, and waits when the server says to."""

from __future__ import annotations

from collections.abc import Callable
from datetime import timedelta
from typing import Any
from urllib.parse import urlsplit

from requests import PreparedRequest, Response
from requests.adapters import HTTPAdapter
from requests.exceptions import UnrewindableBodyError
from requests.utils import rewind_body

from rlimit import Limiter
from rlimit._client.mode import run
from rlimit._client.options import DEFAULT_MAX_PAUSE, DEFAULT_RETRIES, Cost, Key, checked_options
from rlimit._client.pool import Pool, blocking_pools
from rlimit._client.throttle import ClientThrottle, Headers, Turn

__all__ = ["Adapter"]


class Adapter(HTTPAdapter):
    """Waits its turn before each request, by host: `session.mount("https://", Adapter(limiter))`.

    Other keyword arguments, such as `pool_maxsize`, go to `HTTPAdapter`.
    """

    __attrs__ = [*HTTPAdapter.__attrs__, "_throttle", "_pools"]  # noqa: RUF012 (what requests pickles)

    def __init__(
        self,
        limiter: Limiter,
        *,
        key: Callable[[PreparedRequest], Key | None] | None = None,
        cost: Cost | Callable[[PreparedRequest], Cost] = 1,
        settle: Callable[[Response], Cost | None] | None = None,
        retries: int = DEFAULT_RETRIES,
        max_pause: float | timedelta = DEFAULT_MAX_PAUSE,
        max_wait: float | timedelta | None = None,
        follow_headers: bool = True,
        **adapter_options: Any,
    ) -> None:
        options = checked_options(limiter, key, cost, settle, retries, max_pause, max_wait, follow_headers)
        self._throttle, self._pools = _Throttle(options, is_async=False), blocking_pools()
        super().__init__(**adapter_options)
        # Or urllib3 would resend a refused request by itself, past the limiter, and tell no other process.
        self.max_retries = self.max_retries.new(
            respect_retry_after_header=False,
            status_forcelist=set(self.max_retries.status_forcelist or ()) - {429},
        )

    def send(self, request: PreparedRequest, *args: Any, **kwargs: Any) -> Response:
        send = super().send
        pools: tuple[Pool, ...] = ()
        # Otherwise urllib3 opens another connection, and nothing queues.
        if self._pool_block:
            pools = (self._pools.get(urlsplit(request.url or "")[:2], self._pool_maxsize),)
        return run(self._throttle.send(request, lambda request: send(request, *args, **kwargs), pools))


class _Throttle(ClientThrottle[PreparedRequest, Response]):
    def method_and_host(self, request: PreparedRequest) -> tuple[str, str]:
        return request.method or "", urlsplit(request.url or "").hostname or ""

    def status_and_headers(self, response: Response) -> tuple[int, Headers]:
        return response.status_code, response.headers.lower_items()

    def rewind(self, request: PreparedRequest) -> bool:
        if request.body is None or isinstance(request.body, str | bytes | bytearray):
            return True
        try:
            rewind_body(request)
        except UnrewindableBodyError:
            return False
        return True

    async def discard(self, response: Response) -> None:
        response.close()

    async def attach(self, turn: Turn, request: PreparedRequest, response: Response) -> None:
        if self.options.settle:
            await turn.settle(self.options.settle(response))
        raw = response.raw
        if getattr(raw, "connection", None) is None:
            turn.close()
            return

        # requests has no hook for the end of a response. This is called at its last byte, on an error and by
        # `close`.
        def release_conn() -> None:
            vars(raw).pop("release_conn", None)
            try:
                raw.release_conn()
            finally:
                turn.close()

        raw.release_conn = release_conn
