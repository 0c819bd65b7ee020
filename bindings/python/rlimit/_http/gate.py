"""The one piece of logic behind every server helper: whether a request may go on."""

from __future__ import annotations

import inspect
import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping, MutableMapping
from datetime import timedelta
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from types import MethodType
from typing import TYPE_CHECKING, Any, Generic, TypedDict, TypeVar

from rlimit import Decision, Error, Limiter, RateLimited, StoreError
from rlimit._http._native import Clients, default_wait, escape_key
from rlimit._http.options import check_cost, check_function, seconds
from rlimit._http.refusal import Refused, StoreDown
from rlimit._loop import drive
from rlimit._rlimit import Task

R = TypeVar("R")

Record = MutableMapping[str, Any]
"""An ASGI scope or a WSGI environ."""
Key = str | bytes | None
Cost = int | dict[str, int]
Proxy = str | IPv4Address | IPv6Address | IPv4Network | IPv6Network
Call = tuple[Limiter, Any, Cost]
Hit = Callable[[Limiter, Any, Cost], Decision | Task[Decision]]
Pending = tuple[Call, Decision | Task[Decision], float]
"""A call, its refusal or the task that will answer it, and the seconds that it may wait."""
Queue = Callable[[Task[Decision]], Awaitable[Decision]]

DECISION = "rlimit.decision"
CHARGES = "rlimit.charges"

_logger = logging.getLogger("rlimit")
_log_limiter = Limiter("1/10s")

if TYPE_CHECKING:  # A generic TypedDict needs Python 3.11.

    class Options(TypedDict, Generic[R], total=False):
        """The keyword arguments of `Gate`, for the helpers that pass them on."""

        key: Callable[[R], Key | Mapping[str, Key]] | None
        cost: Cost | Callable[[R], Cost]
        exempt: Callable[[R], object] | None
        trusted_proxies: Proxy | Iterable[Proxy] | None
        max_wait: float | timedelta | None
        on_refusal: Callable[[R, Decision], Any] | None


class Gate(Generic[R]):
    """A limiter with a helper's options. `R` is the request that the user's functions are given."""

    def __init__(
        self,
        limiter: Limiter | Callable[[R], Limiter],
        address_of: Callable[[Clients, Record], str],
        *,
        key: Callable[[R], Key | Mapping[str, Key]] | None = None,
        cost: Cost | Callable[[R], Cost] = 1,
        exempt: Callable[[R], object] | None = None,
        trusted_proxies: Proxy | Iterable[Proxy] | None = None,
        max_wait: float | timedelta | None = None,
        on_refusal: Callable[[R, Decision], Any] | None = None,
    ) -> None:
        if callable(limiter):
            check_function("limiter", limiter)
        else:
            _checked(limiter)
        check_function("key", key)
        check_cost(cost, limiter)
        check_function("exempt", exempt)
        check_function("on_refusal", on_refusal, may_be_async=True)
        self._limiter, self._key, self._cost, self._exempt = limiter, key, cost, exempt
        self._max_wait = None if max_wait is None else seconds("max_wait", max_wait)
        self.on_refusal = on_refusal
        self.address: Callable[[Record], str] = MethodType(address_of, Clients(_listed(trusted_proxies)))
        self._fixed = None if callable(limiter) or callable(cost) or key or exempt else (limiter, cost)
        self.reads_request = not self._fixed or on_refusal is not None

    def admit(
        self, request: R, record: Record, queue: Callable[[Record, Task[Decision]], Decision]
    ) -> Decision | None:
        """Gives the admission, or None if the request is exempt, or raises `Stopped`.

        `queue` runs a wait in whatever way lets the interface notice that the client has left.
        """
        begun = self.begin(request, record, Limiter.hit)
        if not isinstance(begun, tuple):
            return begun
        call, answer, _ = begun
        try:
            decision = answer if isinstance(answer, Decision) else queue(record, answer)
        except Error as error:
            decision = _refusal_in(error)
        if decision:
            return self._note(record, call, decision)
        raise Refused(decision, self.on_refusal and self.on_refusal(request, decision))

    async def admit_async(self, request: R, record: Record, queue: Queue) -> Decision | None:
        """`admit` that never blocks the event loop."""
        begun = self.begin(request, record)
        return await self.finish(request, record, queue, begun) if isinstance(begun, tuple) else begun

    def begin(self, request: R, record: Record, hit: Hit = Limiter._start_hit) -> Decision | Pending | None:
        """The usual request's whole way, which needs no coroutine: its admission, or None if it is exempt."""
        call: Call | None
        if self._fixed:
            call = self._fixed[0], self.address(record), self._fixed[1]
        elif (call := self._call_for(request, record)) is None:
            return None
        if CHARGES in record and (admitted := self._charged_already(record, call)):
            return self._note(record, call, admitted)
        limiter, key, cost = call
        patience = default_wait(limiter) if self._max_wait is None else self._max_wait
        try:
            answer = limiter._start_wait(key, cost, patience) if patience else hit(limiter, key, cost)
        except StoreError as error:
            answer = _refusal_in(error)
        if type(answer) is Decision and answer:
            return self._note(record, call, answer)
        return call, answer, patience

    async def finish(self, request: R, record: Record, queue: Queue, pending: Pending) -> Decision:
        """What `begin` left: a wait for the store or for a turn, and any refusal."""
        call, answer, patience = pending
        try:
            decision = (
                answer if isinstance(answer, Decision) else await (queue if patience else drive)(answer)
            )
        except Error as error:
            decision = _refusal_in(error)
        if decision:
            return self._note(record, call, decision)
        response = self.on_refusal and self.on_refusal(request, decision)
        raise Refused(decision, await response if response and inspect.isawaitable(response) else response)

    def _call_for(self, request: R, record: Record) -> Call | None:
        """What to ask of which limiter, by the user's functions."""
        if self._exempt and _is_true(self._exempt(request)):
            return None
        limiter, cost = self._limiter, self._cost
        given = self._key(request) if self._key else None
        key: object
        if given is None or isinstance(given, (str, bytes)) or not isinstance(given, Mapping):
            key = self._key_of(given, record)
        else:
            key = {label: self._key_of(part, record) for label, part in given.items()}
        return (
            _checked(limiter(request)) if callable(limiter) else limiter,
            key,
            cost(request) if callable(cost) else cost,
        )

    def _key_of(self, given: Key, record: Record) -> str | bytes:
        return self.address(record) if given is None else escape_key(given)

    def _charged_already(self, record: Record, call: Call) -> Decision | None:
        """The admission that another helper got for this very call, on this request."""
        charges: tuple[tuple[object, Call, Decision], ...] = record[CHARGES]
        if any(gate is self for gate, _, _ in charges):
            # The record has come round again, so it stands for a new request.
            del record[CHARGES]
            return None
        return next((decision for _, charged, decision in charges if charged == call), None)

    def _note(self, record: Record, call: Call, decision: Decision) -> Decision:
        record[CHARGES] = record.get(CHARGES, ()) + ((self, call, decision),)  # noqa: RUF005 (it is faster)
        record[DECISION] = decision
        return decision


def _checked(limiter: object) -> Limiter:
    if not isinstance(limiter, Limiter):
        raise TypeError(
            f"limiter is an rlimit.Limiter or a function that gives one, not {type(limiter).__name__}"
        )
    if limiter.name is None and limiter.store is None:
        raise ValueError(
            "this limiter counts in one process, so four workers would allow four times the limit; "
            'give it name="..." to share it between them, or store="memory" to count in each on purpose'
        )
    return limiter


def _is_true(exempt: object) -> bool:
    if exempt is not False and exempt is not True and inspect.isawaitable(exempt):
        raise TypeError(
            "exempt gave an awaitable, which would exempt every request; it must be a plain function"
        )
    return bool(exempt)


def _listed(proxies: Proxy | Iterable[Proxy] | None) -> list[str]:
    """One proxy or many, as objects, as text, or as the comma-separated text of an environment variable."""
    if proxies is None:
        return []
    # A network is iterable too, over its addresses.
    items = [proxies] if isinstance(proxies, Proxy) or not isinstance(proxies, Iterable) else proxies
    return [text for item in items for text in str(item).replace(",", " ").split()]


def _refusal_in(error: Error) -> Decision:
    """The refusal of a wait that gave up. A store's error is raised as the answer to give."""
    if isinstance(error, RateLimited):
        return error.decision
    if _log_limiter.allow():
        _logger.error("Answering 503, because the rate limiter's store failed: %s", error)
    raise StoreDown from error
