"""The options that every client helper takes, and their checks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from rlimit import Limiter
from rlimit._http.options import check_cost, check_function, seconds

Key = str | bytes | dict[str, str | bytes]
Cost = int | dict[str, int]

DEFAULT_RETRIES = 2
DEFAULT_MAX_PAUSE = 3600.0

# A limiter refuses a pause of over 100 years.
_LONGEST_PAUSE = timedelta(days=36_500).total_seconds()


@dataclass(frozen=True)
class Options:
    limiter: Limiter
    key: Callable[[Any], Key | None] | None
    cost: Cost | Callable[[Any], Cost]
    settle: Callable[[Any], Any] | None
    retries: int
    max_pause: float
    max_wait: float | None
    follow_headers: bool


def checked_options(
    limiter: Limiter,
    key: Callable[[Any], Key | None] | None,
    cost: Cost | Callable[[Any], Cost],
    settle: Callable[[Any], Any] | None,
    retries: int,
    max_pause: float | timedelta,
    max_wait: float | timedelta | None,
    follow_headers: bool,
    *,
    settle_may_be_async: bool = False,
) -> Options:
    """Refuses, at start-up, an option that every request would fail on."""
    if not isinstance(limiter, Limiter):
        raise TypeError(f"limiter is an rlimit.Limiter, not {type(limiter).__name__}")
    if isinstance(retries, bool) or not isinstance(retries, int):
        raise TypeError(f"retries is an int, not {type(retries).__name__}")
    if retries < 0:
        raise ValueError(f"retries must be 0 or more, not {retries}")
    if not isinstance(follow_headers, bool):
        raise TypeError(f"follow_headers is True or False, not {type(follow_headers).__name__}")
    check_function("key", key)
    check_function("settle", settle, may_be_async=settle_may_be_async)
    check_cost(cost, limiter)
    max_pause = min(seconds("max_pause", max_pause), _LONGEST_PAUSE)
    max_wait = None if max_wait is None else seconds("max_wait", max_wait)
    return Options(limiter, key, cost, settle, retries, max_pause, max_wait, follow_headers)
