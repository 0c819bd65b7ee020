from collections.abc import Callable, Iterable
from datetime import date, datetime, timedelta, tzinfo
from types import GenericAlias
from typing import Any, Generic, Literal, TypeAlias, TypeVar, final

from typing_extensions import Self, disjoint_base

from rlimit._throttle import Throttle

_T = TypeVar("_T")
_Key: TypeAlias = str | bytes | dict[str, str] | dict[str, bytes] | dict[str, str | bytes]
_Cost: TypeAlias = int | dict[str, int]
_Duration: TypeAlias = float | timedelta
_Limits: TypeAlias = str | Limit | Iterable[str | Limit]
_OnError: TypeAlias = Literal["raise", "allow", "deny", "local"]
_Refill: TypeAlias = Literal["smooth", "interval"]

__version__: str
__all__ = [
    "Block",
    "CalendarWindow",
    "Concurrent",
    "Counters",
    "Decision",
    "FixedWindow",
    "LeakyBucket",
    "Limit",
    "Limiter",
    "ManualClock",
    "Permit",
    "Reactor",
    "Sandbox",
    "SlidingCounter",
    "SlidingWindow",
    "Stats",
    "Task",
    "TokenBucket",
    "Usage",
    "__version__",
    "check_wait",
    "remove",
    "run_command",
    "start_allow",
    "start_allow_many",
    "start_counters",
    "start_most_refused",
    "start_pause",
    "start_peek",
    "start_reserve",
    "start_reset",
    "start_settle",
    "start_usage",
]

@disjoint_base
class Limit:
    """A count per period, or in flight. Its `str()` parses back to an equal limit."""

    @classmethod
    def parse(cls, text: str) -> Limit: ...
    @property
    def count(self) -> int: ...
    @property
    def period(self) -> float: ...
    @property
    def label(self) -> str | None: ...
    @property
    def algorithm(self) -> str: ...
    @property
    def dry_run(self) -> bool: ...
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...

@final
class SlidingWindow(Limit):
    """At most `count` in any span of `period`."""

    def __new__(
        cls, count: int, period: _Duration, *, label: str | None = None, dry_run: bool = False
    ) -> Self: ...

@final
class FixedWindow(Limit):
    """At most `count` in each window of `period`."""

    def __new__(
        cls,
        count: int,
        period: _Duration,
        *,
        offset: _Duration = 0,
        label: str | None = None,
        dry_run: bool = False,
    ) -> Self: ...
    @property
    def offset(self) -> float: ...

@final
class SlidingCounter(Limit):
    """About `count` in any span of `period`, estimated from two fixed windows."""

    def __new__(
        cls, count: int, period: _Duration, *, label: str | None = None, dry_run: bool = False
    ) -> Self: ...

@final
class TokenBucket(Limit):
    """A bucket that starts full, holds at most `burst` and gains `count` each `period`."""

    def __new__(
        cls,
        count: int,
        period: _Duration,
        *,
        burst: int | None = None,
        refill: _Refill = "smooth",
        label: str | None = None,
        dry_run: bool = False,
    ) -> Self: ...
    @property
    def burst(self) -> int: ...
    @property
    def refill(self) -> _Refill: ...

@final
class LeakyBucket(Limit):
    """An even pace of `count` each `period`. At most `capacity` units may queue."""

    def __new__(
        cls,
        count: int,
        period: _Duration,
        *,
        capacity: int | None = None,
        label: str | None = None,
        dry_run: bool = False,
    ) -> Self: ...
    @property
    def capacity(self) -> int | None: ...

@final
class CalendarWindow(Limit):
    """At most `count` in each `period` on the calendar, such as "month", counted from `anchor` in `tz`."""

    def __new__(
        cls,
        count: int,
        period: str,
        *,
        tz: str | tzinfo | None = None,
        anchor: date | str | None = None,
        label: str | None = None,
        dry_run: bool = False,
    ) -> Self: ...
    @property
    def calendar_period(self) -> str: ...
    @property
    def tz(self) -> str: ...
    @property
    def anchor(self) -> datetime | None: ...

@final
class Concurrent(Limit):
    """At most `count` in flight at once. On Redis, a dead holder's permits come back within `lease`."""

    def __new__(
        cls, count: int, *, lease: _Duration | None = None, label: str | None = None, dry_run: bool = False
    ) -> Self: ...
    @property
    def lease(self) -> float: ...

@final
class ManualClock:
    """A clock that moves only when it is told to. `wait` moves it forward instead of sleeping."""

    now_ns: int
    def __new__(cls, start: _Duration = 0) -> Self: ...
    def advance(self, duration: _Duration) -> None: ...

@final
class Stats:
    """How much a limiter's store holds."""

    def __new__(cls, keys: int, bytes: int, evicted: int, store_errors: int) -> Self: ...
    @property
    def keys(self) -> int: ...
    @property
    def bytes(self) -> int: ...
    @property
    def evicted(self) -> int: ...
    @property
    def store_errors(self) -> int: ...
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...

@final
class Usage:
    """What one key has used of one limit. Times are in seconds."""

    def __new__(
        cls, limit: Limit, used: int, remaining: int, reset_after: float, paused_for: float
    ) -> Self: ...
    @property
    def limit(self) -> Limit: ...
    @property
    def used(self) -> int: ...
    @property
    def remaining(self) -> int: ...
    @property
    def reset_after(self) -> float: ...
    @property
    def paused_for(self) -> float: ...
    def __eq__(self, other: object, /) -> bool: ...

@final
class Counters:
    """The decisions of every process that shares a store."""

    def __new__(
        cls, admitted: int, refused: int, evicted: int, store_errors: int, refused_by: dict[str, int]
    ) -> Self: ...
    @property
    def admitted(self) -> int: ...
    @property
    def refused(self) -> int: ...
    @property
    def evicted(self) -> int: ...
    @property
    def store_errors(self) -> int: ...
    @property
    def refused_by(self) -> dict[str, int]: ...
    def __eq__(self, other: object, /) -> bool: ...

@final
class Decision:
    """Whether a call was admitted, and the figures of the limit that binds it. Times are in seconds."""

    @property
    def allowed(self) -> bool: ...
    @property
    def retry_after(self) -> float: ...
    @property
    def delay(self) -> float: ...
    @property
    def limit(self) -> Limit: ...
    @property
    def remaining(self) -> int: ...
    @property
    def reset_after(self) -> float: ...
    @property
    def degraded(self) -> bool: ...
    @property
    def would_refuse(self) -> Limit | None: ...
    def settle(self, cost: _Cost) -> None:
        """Set the cost of an admitted call, once it is known. `settle(0)` gives it all back."""
    async def settle_async(self, cost: _Cost) -> None: ...
    def __bool__(self) -> bool: ...
    def __reduce__(self) -> tuple[Callable[..., Decision], tuple[dict[str, Any], Limit, Limit | None]]: ...
    @classmethod
    def _unpickle(
        cls, figures: dict[str, Any], limit: Limit, would_refuse: Limit | None = None
    ) -> Decision: ...

@final
class Permit:
    """An admitted call's hold on the concurrent limits, until it is released or its `with` block ends."""

    @property
    def decision(self) -> Decision: ...
    @property
    def lost(self) -> bool: ...
    def release(self) -> None:
        """Return the permit to the concurrent limits. Doing so again does nothing."""
    async def release_async(self) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, kind: object, exception: object, traceback: object, /) -> None: ...
    async def __aenter__(self) -> Self: ...
    async def __aexit__(self, kind: object, exception: BaseException | None, traceback: object) -> None: ...
    def _release_nowait(self) -> None: ...
    def _start_release(self, exception: BaseException | None) -> Task[None] | None: ...

@final
class Limiter:
    """One or more limits, and the store that counts each key's use of them."""

    def __new__(
        cls,
        limits: _Limits,
        *,
        name: str | None = None,
        store: str | None = None,
        clock: ManualClock | None = None,
        max_bytes: int | None = None,
        on_error: _OnError = "raise",
        track_refused: bool = False,
    ) -> Self: ...
    @property
    def limits(self) -> tuple[Limit, ...]: ...
    @property
    def name(self) -> str | None: ...
    @property
    def store(self) -> str | None: ...
    @property
    def clock(self) -> ManualClock | None: ...
    @property
    def on_error(self) -> _OnError: ...
    @property
    def track_refused(self) -> bool: ...
    def with_limits(self, limits: _Limits) -> Limiter:
        """A limiter over the same state, store and options, with other limits."""
    def allow(self, key: _Key = "", cost: _Cost = 1) -> bool:
        """Charge the cost if it fits now, and return whether it did."""
    def hit(self, key: _Key = "", cost: _Cost = 1) -> Decision:
        """Charge the cost if it fits now, and return the figures."""
    def peek(self, key: _Key = "", cost: _Cost = 1) -> Decision:
        """Return what `hit` would, but charge nothing."""
    def allow_many(self, keys: Iterable[str | bytes], cost: _Cost = 1) -> list[bool]:
        """`allow` for each key in order, but faster."""
    def reserve(self, key: str | bytes = "", cost: _Cost = 1, timeout: _Duration | None = None) -> Decision:
        """Book the earliest turn at which the cost fits, and return the time until then as `delay`."""
    def wait(self, key: _Key = "", cost: _Cost = 1, timeout: _Duration | None = None) -> Decision:
        """Block until the call is admitted, or raise RateLimited if that cannot be within `timeout`."""
    def acquire(self, key: _Key = "", cost: _Cost = 1, timeout: _Duration | None = None) -> Permit:
        """Wait as `wait` does, and return a permit, which holds the concurrent limits."""
    def throttle(
        self,
        key: _Key | Callable[..., _Key] = "",
        cost: _Cost | Callable[..., _Cost] = 1,
        timeout: _Duration | None = None,
    ) -> Throttle:
        """`acquire` as a decorator, a `with` block or an `async with` block."""
    def pause(self, key: _Key, duration: _Duration) -> None:
        """Refuse the key for this long. It never shortens a pause."""
    def reset(self, key: _Key = "") -> None:
        """Forget a key's usage, bookings and pause."""
    def clear(self) -> None:
        """Forget every key."""
    def set_limits(self, limits: _Limits) -> None:
        """Change the limits. Usage carries over when only a count, a burst or a capacity changes."""
    def usage(self, key: _Key = "") -> list[Usage]:
        """What a key has used of each limit, in order."""
    def counters(self) -> Counters:
        """The decisions of every process that shares the store."""
    def most_refused(self, n: int = 10) -> list[tuple[str | bytes, int]]:
        """The keys that were refused most in about the last minute. It needs `track_refused`."""
    def stats(self) -> Stats:
        """Count what the store holds."""
    def close(self) -> None:
        """Let go of the store now. Waiters and later calls raise StoreError."""
    async def allow_async(self, key: _Key = "", cost: _Cost = 1) -> bool: ...
    async def hit_async(self, key: _Key = "", cost: _Cost = 1) -> Decision: ...
    async def peek_async(self, key: _Key = "", cost: _Cost = 1) -> Decision: ...
    async def allow_many_async(self, keys: Iterable[str | bytes], cost: _Cost = 1) -> list[bool]: ...
    async def reserve_async(
        self, key: str | bytes = "", cost: _Cost = 1, timeout: _Duration | None = None
    ) -> Decision: ...
    async def wait_async(
        self, key: _Key = "", cost: _Cost = 1, timeout: _Duration | None = None
    ) -> Decision: ...
    async def acquire_async(
        self, key: _Key = "", cost: _Cost = 1, timeout: _Duration | None = None
    ) -> Permit: ...
    async def usage_async(self, key: _Key = "") -> list[Usage]: ...
    async def counters_async(self) -> Counters: ...
    async def most_refused_async(self, n: int = 10) -> list[tuple[str | bytes, int]]: ...
    async def pause_async(self, key: _Key, duration: _Duration) -> None: ...
    async def reset_async(self, key: _Key = "") -> None: ...
    async def clear_async(self) -> None: ...
    async def set_limits_async(self, limits: _Limits) -> None: ...
    async def stats_async(self) -> Stats: ...
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...
    def __copy__(self) -> Self: ...
    def __deepcopy__(self, memo: object, /) -> Self: ...
    @property
    def _needs_permit(self) -> bool: ...
    def _base(self) -> Limiter: ...
    def _gauges(self) -> tuple[int, int, int]: ...
    def _admit(self, key: _Key, cost: _Cost, timeout: _Duration | None) -> Decision | Permit: ...
    def _start_admit(
        self, key: _Key, cost: _Cost, timeout: _Duration | None
    ) -> Decision | Permit | Task[Permit]: ...
    def _start_acquire(self, key: _Key, cost: _Cost, timeout: _Duration | None) -> Permit | Task[Permit]: ...
    def _start_hit(self, key: _Key, cost: _Cost) -> Decision | Task[Decision]: ...
    def _start_wait(self, key: _Key, cost: _Cost, timeout: _Duration | None) -> Decision | Task[Decision]: ...

def remove(name: str, store: str | None = None) -> None:
    """Delete the state of a named limiter, if there is any."""

# The rest is for the package's own modules.

@disjoint_base
class Block:
    def __new__(
        cls,
        limiter: Limiter,
        key: _Key | Callable[..., _Key] = ...,
        cost: _Cost | Callable[..., _Cost] = ...,
        timeout: _Duration | None = None,
    ) -> Self: ...
    def __enter__(self) -> Decision: ...
    def __exit__(self, kind: object, exception: object, traceback: object, /) -> None: ...
    @property
    def _limiter(self) -> Limiter: ...
    def _start_enter(self) -> Decision | Permit | Task[Permit]: ...
    def _keep(self, admission: Decision | Permit) -> Decision: ...
    def _start_exit(self, exception: BaseException | None) -> Task[None] | None: ...

@final
class Sandbox:
    @staticmethod
    def isolated(clock: ManualClock | None) -> Sandbox: ...
    @staticmethod
    def disabled() -> Sandbox: ...
    def enter(self) -> None: ...
    def leave(self) -> None: ...

@final
class Reactor:
    def __new__(cls, on_ready: Callable[[int], object] | None = None) -> Self: ...
    def fileno(self) -> int: ...
    def take_ready(self) -> None: ...

@final
class Task(Generic[_T]):
    def step(self, reactor: Reactor) -> tuple[Literal[True], _T] | tuple[Literal[False], bool]: ...
    def cancel(self) -> None: ...
    @classmethod
    def __class_getitem__(cls, key: Any) -> GenericAlias: ...

def check_wait(key: _Key, cost: _Cost, timeout: _Duration | None) -> None: ...
def run_command(argv: list[str]) -> int: ...
def start_allow(limiter: Limiter, key: _Key, cost: _Cost) -> bool | Task[bool]: ...
def start_peek(limiter: Limiter, key: _Key, cost: _Cost) -> Decision | Task[Decision]: ...
def start_allow_many(
    limiter: Limiter, keys: Iterable[str | bytes], cost: _Cost
) -> list[bool] | Task[list[bool]]: ...
def start_reserve(
    limiter: Limiter, key: _Key, cost: _Cost, timeout: _Duration | None
) -> Decision | Task[Decision]: ...
def start_pause(limiter: Limiter, key: _Key, duration: _Duration) -> Task[None] | None: ...
def start_reset(limiter: Limiter, key: _Key) -> Task[None] | None: ...
def start_settle(decision: Decision, cost: _Cost) -> Task[None] | None: ...
def start_usage(limiter: Limiter, key: _Key) -> list[Usage] | Task[list[Usage]]: ...
def start_counters(limiter: Limiter) -> Counters | Task[Counters]: ...
def start_most_refused(
    limiter: Limiter, n: int
) -> list[tuple[str | bytes, int]] | Task[list[tuple[str | bytes, int]]]: ...
