"""The one piece of logic behind every server helper: whether a request may go on."""

from __future__ import annotations

import inspect
import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping, MutableMapping
from datetime import timedelta
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from types import MethodType
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypedDict, TypeVar
from uuid import UUID

from rlimit import Decision, Error, Limiter, Permit, RateLimited
from rlimit._http._native import Addresses, default_wait, escape_key, joint_limits
from rlimit._http.ending import Ending
from rlimit._http.options import check_cost, check_function, seconds
from rlimit._http.refusal import Refused, StoreDown
from rlimit._loop import drive, refuse_trio
from rlimit._rlimit import Task

R = TypeVar("R")
T = TypeVar("T")

Record = MutableMapping[str, Any]
"""An ASGI scope or a WSGI environ."""
Function = Callable[[R], T | Awaitable[T]]
Key = str | bytes | int | UUID | None
Cost = int | dict[str, int]
Proxy = str | IPv4Address | IPv6Address | IPv4Network | IPv6Network
Call = tuple[Limiter, Any, Cost]
Answer = Decision | Permit
Pending = tuple[Call, "Decision | Task[Any] | list[Charge]", float]
"""A call; its refusal, the task that will answer it, or the charges that it replaces; its longest wait."""
Queue = Callable[[Task[Answer]], Awaitable[Answer]]

DECISION = "rlimit.decision"
CHARGES = "rlimit.charges"

_logger = logging.getLogger("rlimit")
_log_limiter = Limiter("1/10s")

if TYPE_CHECKING:  # A generic TypedDict needs Python 3.11.

    class CommonOptions(TypedDict, Generic[R], total=False):
        """The options that FastAPI cannot take from `Depends`."""

        trusted_proxies: Proxy | Iterable[Proxy] | None
        address_header: str
        max_wait: float | timedelta | None
        on_refusal: Callable[[R, Decision], Any] | None
        headers: bool

    class Options(CommonOptions[R], total=False):
        """The options of every server helper."""

        key: Function[R, Key | Mapping[str, Key]] | None
        cost: Cost | Function[R, Cost]
        exempt: Callable[[R], object] | None


class Charge(NamedTuple):
    """One helper's decision on a request. The native module reads the first three fields by their place."""

    decision: Decision
    shows_headers: bool
    ending: Ending | None
    call: Call
    owner: object


class Defaults:
    """The options that an application sets once, for all its helpers."""

    def __init__(self, kind: type[RequestLimiter[Any]], options: Mapping[str, Any]) -> None:
        options = dict(options)
        limiter = options.pop("limiter", None)
        # This checks the options at start-up, with or without a limit for the whole application.
        checked = kind(_no_limiter if limiter is None else limiter, options)
        self.options = dict(checked.options)
        self.app_wide = None if limiter is None else checked


class RequestLimiter(Generic[R]):
    """A limiter with a helper's options. `R` is the request that the user's functions are given."""

    address_of: ClassVar[Callable[[Addresses, Record], str]]

    def __init__(self, limiter: Limiter | Function[R, Limiter], options: Mapping[str, Any]) -> None:
        self.limiter = limiter if callable(limiter) else _checked(limiter)
        self.options = options
        self._under: dict[Defaults, RequestLimiter[R]] = {}
        self._has_checked_loop = False
        self._configure(**options)

    def _configure(
        self,
        *,
        key: Function[R, Key | Mapping[str, Key]] | None = None,
        cost: Cost | Function[R, Cost] = 1,
        exempt: Callable[[R], object] | None = None,
        trusted_proxies: Proxy | Iterable[Proxy] | None = None,
        address_header: str = "X-Forwarded-For",
        max_wait: float | timedelta | None = None,
        on_refusal: Callable[[R, Decision], Any] | None = None,
        headers: bool = True,
        **unknown: object,
    ) -> None:
        if unknown:
            raise TypeError(f"the HTTP helpers have no option {next(iter(unknown))!r}")
        for name, function in ("key", key), ("exempt", exempt), ("on_refusal", on_refusal):
            check_function(name, function, may_be_async=True)
        if not callable(cost):
            check_cost(cost, self.limiter)
        if not isinstance(headers, bool):
            raise TypeError(f"headers is True or False, not {type(headers).__name__}")
        self._key, self._cost, self._exempt, self._on_refusal = key, cost, exempt, on_refusal
        self._max_wait = None if max_wait is None else seconds("max_wait", max_wait)
        self._shows_headers = headers
        proxies = _listed(trusted_proxies)
        if trusted_proxies is not None:  # It may be an iterator, and `under` reads the options again.
            self.options = {**self.options, "trusted_proxies": proxies}
        addresses = Addresses(proxies, address_header)
        self.address: Callable[[Record], str] = MethodType(type(self).address_of, addresses)
        self.has_functions = bool(callable(self.limiter) or callable(cost) or key or exempt)
        self.reads_request = self.has_functions or on_refusal is not None

    def under(self, defaults: Defaults) -> RequestLimiter[R]:
        """This helper in an application whose defaults fill in the options that it was not given."""
        if (helper := self._under.get(defaults)) is None:
            helper = self._under[defaults] = type(self)(self.limiter, {**defaults.options, **self.options})
        return helper

    def admit(
        self, request: R, record: Record, queue: Callable[[Record, Task[Answer]], Answer]
    ) -> Charge | None:
        """Returns the admission, or None if the request is exempt, or raises `Stopped`.

        `queue` runs a wait in whatever way lets the interface notice that the client has left.
        """
        call = None
        if self.has_functions and (call := self.call_for(request, record)) is None:
            return None
        begun = self._begin(record, call, may_block=True)
        if isinstance(begun, Charge):
            return begun
        call, begun_answer, _ = begun
        assert not isinstance(begun_answer, list), "a call that may block has taken them back"
        try:
            answer = begun_answer if isinstance(begun_answer, Decision) else queue(record, begun_answer)
        except Error as error:
            answer = _refusal_in(error)
        charge = self._note(record, call, answer)
        if decision := charge.decision:
            return charge
        raise Refused(decision, self._on_refusal and self._value(self._on_refusal(request, decision)))

    async def admit_async(self, request: R, record: Record, queue: Queue) -> Charge | None:
        """`admit` that never blocks the event loop."""
        call = None
        if self.has_functions and (call := await self.call_for_async(request, record)) is None:
            return None
        begun = self.begin_async(record, call)
        return begun if isinstance(begun, Charge) else await self.finish(request, record, queue, begun)

    def begin_async(self, record: Record, call: Call | None) -> Charge | Pending:
        """All that the usual request needs on an event loop, with no coroutine. `finish` does the rest."""
        if not self._has_checked_loop:
            refuse_trio()
            self._has_checked_loop = True
        return self._begin(record, call, may_block=False)

    async def finish(self, request: R, record: Record, queue: Queue, pending: Pending) -> Charge:
        """A wait for the store or for a turn, and any refusal."""
        call, begun, timeout = pending
        try:
            if isinstance(begun, list):
                await _take_back_async(begun)
                again = self._begin(record, call, may_block=False, is_joint=True)
                return (
                    again if isinstance(again, Charge) else await self.finish(request, record, queue, again)
                )
            answer = begun if isinstance(begun, Decision) else await (queue if timeout else drive)(begun)
        except Error as error:
            answer = _refusal_in(error)
        charge = self._note(record, call, answer)
        if decision := charge.decision:
            return charge
        raise Refused(decision, self._on_refusal and await _awaited(self._on_refusal(request, decision)))

    def call_for(self, request: R, record: Record) -> Call | None:
        """What to ask of which limiter, by the user's functions. None if the request is exempt."""
        value, limiter, cost = self._value, self.limiter, self._cost
        if self._exempt and value(self._exempt(request)):
            return None
        key = self._key_of(value(self._key(request)) if self._key else None, record)
        limiter = _checked(value(limiter(request))) if callable(limiter) else limiter
        return limiter, key, value(cost(request)) if callable(cost) else cost

    async def call_for_async(self, request: R, record: Record) -> Call | None:
        """`call_for` on an event loop."""
        limiter, cost = self.limiter, self._cost
        if self._exempt and await _awaited(self._exempt(request)):
            return None
        key = self._key_of(await _awaited(self._key(request)) if self._key else None, record)
        limiter = _checked(await _awaited(limiter(request))) if callable(limiter) else limiter
        return limiter, key, await _awaited(cost(request)) if callable(cost) else cost

    def to_sync(self, function: Callable[[Any], Awaitable[Any]]) -> Callable[[Any], Any] | None:
        """The framework's way to call an async function from a plain one, if it has one."""
        return None

    def _value(self, result: Any) -> Any:
        if not hasattr(result, "__await__"):
            return result
        if (run := self.to_sync(_awaited)) is None:
            if inspect.iscoroutine(result):
                result.close()
            raise TypeError("an option returned an awaitable, but WSGI middleware takes only plain functions")
        return run(result)

    def _key_of(self, given: object, record: Record) -> object:
        if given is None:
            return self.address(record)
        if isinstance(given, (str, bytes)):
            return escape_key(given)
        if isinstance(given, (int, UUID)) and not isinstance(given, bool):
            return str(given)
        if isinstance(given, Mapping):
            return {label: self._key_of(part, record) for label, part in given.items()}
        raise TypeError(
            f"key returns a str, bytes, an int, a UUID, None or a dict of those, not {type(given).__name__}"
        )

    def _begin(self, record: Record, call: Any, may_block: bool, is_joint: bool = False) -> Charge | Pending:
        """`call` is None if no option is a function."""
        if call is None:
            call = self.limiter, self.address(record), self._cost
        replaced = None
        if (charges := record.get(CHARGES)) and not is_joint:
            if isinstance(joined := self._join(charges, call), Charge):
                return self._note(record, joined.call, joined.decision)
            call, replaced = joined
            if replaced and not may_block:
                return call, replaced, 0
        limiter, key, cost = call
        timeout = default_wait(limiter) if self._max_wait is None else self._max_wait
        answer: Answer | Task[Any]
        try:
            if replaced:
                _take_back(replaced)
            if timeout:
                answer = limiter._start_admit(key, cost, timeout)
            elif limiter._needs_permit:
                answer = (limiter.acquire if may_block else limiter._start_acquire)(key, cost, 0)
            else:
                answer = limiter.hit(key, cost) if may_block else limiter._start_hit(key, cost)
        except Error as error:
            answer = _refusal_in(error)
        if isinstance(answer, Task) or (isinstance(answer, Decision) and not answer):
            return call, answer, timeout
        return self._note(record, call, answer)

    def _join(self, charges: list[Charge], call: Call) -> Charge | tuple[Call, list[Charge]]:
        """Has a request count once in a limit that other helpers have charged it to, with this key and cost.

        Returns the charge that covers the call, or else the call to make and the charges that it replaces.
        """
        for index, charge in enumerate(charges):
            if charge.owner is self:
                # The record has come round again, so from here on it stands for a new request.
                del charges[index:]
                return call, []
        replaced = []
        for charge in reversed(charges):
            limiter, key, cost = charge.call
            if charge.decision and (key, cost) == call[1:] and (joint := joint_limits(limiter, call[0])):
                call = call[0].with_limits(joint), key, cost
                if call[0].limits == limiter.limits:
                    return charge
                replaced.append(charge)
        return call, replaced

    def _note(self, record: Record, call: Call, answer: Answer) -> Charge:
        if isinstance(answer, Decision):
            decision, ending = answer, None
        else:
            decision, ending = answer.decision, Ending(answer) if call[0]._needs_permit else None
        # A named tuple's own constructor takes twice as long.
        charge = tuple.__new__(Charge, (decision, self._shows_headers, ending, call, self))
        record.setdefault(CHARGES, []).append(charge)
        record[DECISION] = decision
        return charge


def _take_back(charges: list[Charge]) -> None:
    for charge in charges:
        charge.decision.settle(0)
        if charge.ending:
            charge.ending()


async def _take_back_async(charges: list[Charge]) -> None:
    for charge in charges:
        await charge.decision.settle_async(0)
        if charge.ending:
            await charge.ending.wait()


async def _awaited(result: Any) -> Any:
    return await result if hasattr(result, "__await__") else result


def _no_limiter(request: object) -> Limiter:
    raise LookupError("the application has no limit of its own")


def _checked(limiter: object) -> Limiter:
    if not isinstance(limiter, Limiter):
        raise TypeError(
            f"limiter is an rlimit.Limiter or a function that returns one, not {type(limiter).__name__}"
        )
    if limiter.name is None and limiter.store is None:
        raise ValueError(
            "this limiter counts in one process, so four workers would allow four times the limit; "
            'give it name="..." to share it between them, or store="memory" to count in each on purpose'
        )
    return limiter


def _listed(proxies: Proxy | Iterable[Proxy] | None) -> list[str]:
    """One proxy or many, as objects, as text, or as the comma-separated text of an environment variable."""
    if proxies is None:
        return []
    # A network is iterable too, over its addresses.
    items = [proxies] if isinstance(proxies, Proxy) or not isinstance(proxies, Iterable) else proxies
    return [text for item in items for text in str(item).replace(",", " ").split()]


def _refusal_in(error: Error) -> Decision:
    """The refusal of a wait that gave up. A store's error is raised as the answer to send."""
    if isinstance(error, RateLimited):
        return error.decision
    if _log_limiter.allow():
        _logger.error("Answering 503, because the rate limiter's store failed: %s", error)
    raise StoreDown from error
