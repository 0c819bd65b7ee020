"""An adapter that keeps a requests session to a rate limit, and obeys `Retry-After`."""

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
from rlimit._http.pacer import DEFAULT_MAX_PAUSE, DEFAULT_RETRIES, Cost, Key, Pacer

__all__ = ["Adapter"]


class Adapter(HTTPAdapter):
    """Waits its turn before each request, by host: `session.mount("https://", Adapter(limiter))`.

    Other keyword arguments, such as `pool_maxsize`, go to `HTTPAdapter`.
    """

    __attrs__ = [*HTTPAdapter.__attrs__, "_pacer"]  # noqa: RUF012 (what requests pickles)

    def __init__(
        self,
        limiter: Limiter,
        *,
        key: Callable[[PreparedRequest], Key | None] | None = None,
        cost: Cost | Callable[[PreparedRequest], Cost] = 1,
        retries: int = DEFAULT_RETRIES,
        max_pause: float | timedelta = DEFAULT_MAX_PAUSE,
        max_wait: float | timedelta | None = None,
        **adapter_options: Any,
    ) -> None:
        self._pacer = Pacer(
            limiter, key=key, cost=cost, retries=retries, max_pause=max_pause, max_wait=max_wait
        )
        super().__init__(**adapter_options)
        # Or urllib3 would resend a refused request by itself, past the limiter, and tell no other process.
        self.max_retries = self.max_retries.new(
            respect_retry_after_header=False,
            status_forcelist=set(self.max_retries.status_forcelist or ()) - {429},
        )

    def send(self, request: PreparedRequest, *args: Any, **kwargs: Any) -> Response:
        host, send = urlsplit(request.url or "").hostname or "", super().send
        return self._pacer.send(
            request, host, request.method or "", lambda request: send(request, *args, **kwargs), _rewind
        )


def _rewind(request: PreparedRequest) -> bool:
    """Makes the body ready to be sent again, if it can be."""
    if request.body is None or isinstance(request.body, str | bytes | bytearray):
        return True
    try:
        rewind_body(request)
    except UnrewindableBodyError:
        return False
    return True
