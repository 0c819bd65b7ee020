"""`wait` as a decorator and as a block."""

from __future__ import annotations

from rlimit._rlimit import check_wait

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import AsyncGenerator, Callable, Generator
    from typing import Any, TypeVar

    from rlimit._rlimit import Decision, Limiter, _Cost, _Duration, _Key

    Function = TypeVar("Function", bound=Callable[..., Any])


def _is_on_event_loop() -> bool:
    import asyncio

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


class Throttle:
    """What `Limiter.throttle` returns. Any number of functions, blocks, threads and tasks may share one."""

    __module__ = "rlimit"
    __slots__ = ("_cost", "_key", "_limiter", "_timeout")

    def __init__(
        self,
        limiter: Limiter,
        key: _Key | Callable[..., _Key] = "",
        cost: _Cost | Callable[..., _Cost] = 1,
        timeout: _Duration | None = None,
    ) -> None:
        check_wait("" if callable(key) else key, 1 if callable(cost) else cost, timeout)
        self._limiter, self._key, self._cost, self._timeout = limiter, key, cost, timeout

    def __enter__(self) -> Decision:
        return self._limiter.wait(*self._for_block())

    def __exit__(self, *exception: object) -> None:
        pass

    async def __aenter__(self) -> Decision:
        return await self._limiter.wait_async(*self._for_block())

    async def __aexit__(self, *exception: object) -> None:
        pass

    if TYPE_CHECKING:

        def __call__(self, function: Function, /) -> Function: ...

    else:

        def __call__(self, /, *args, **kwargs):
            # Without parentheses, `throttle` takes the function for a key, and this gets its calls.
            if len(args) != 1 or kwargs or not callable(args[0]):
                raise TypeError(
                    "throttle decorates a function; write @limiter.throttle(), with the parentheses, "
                    "below any @classmethod or @property"
                )
            return self._decorate(args[0])

    def _decorate(self, function: Function) -> Function:
        import functools
        import inspect

        limiter, for_call = self._limiter, self._for_call

        def plain(*args: Any, **kwargs: Any) -> Any:
            limiter.wait(*for_call(args, kwargs))
            return function(*args, **kwargs)

        def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            return (yield from plain(*args, **kwargs))

        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            await limiter.wait_async(*for_call(args, kwargs))
            return await function(*args, **kwargs)

        async def async_generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
            await limiter.wait_async(*for_call(args, kwargs))
            # Async generators have no `yield from`, so pass on what is sent and thrown.
            inner = function(*args, **kwargs)
            step = inner.asend(None)
            while True:
                try:
                    item = await step
                except StopAsyncIteration:
                    return
                try:
                    step = inner.asend((yield item))
                except BaseException as error:
                    step = inner.athrow(error)

        def disguised_coroutine(*args: Any, **kwargs: Any) -> Any:
            # Another decorator hides an `async def`. On a loop it must be passing the coroutine on, but
            # elsewhere it may run that itself.
            return (coroutine if _is_on_event_loop() else plain)(*args, **kwargs)

        # The wrapper is of the function's own kind, since frameworks look at that to know how to call it.
        kinds: list[tuple[Callable[[Any], bool], Callable[..., Any]]] = [
            (inspect.iscoroutinefunction, coroutine),
            (inspect.isasyncgenfunction, async_generator),
            (inspect.isgeneratorfunction, generator),
            (lambda outer: inspect.iscoroutinefunction(inspect.unwrap(outer)), disguised_coroutine),
        ]
        called = (function, type(function).__call__)
        wrapper = next((wrapper for is_kind, wrapper in kinds if any(map(is_kind, called))), plain)
        return functools.update_wrapper(wrapper, function)  # type: ignore[return-value]

    def _for_call(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[_Key, _Cost, _Duration | None]:
        key, cost = self._key, self._cost
        return (
            key(*args, **kwargs) if callable(key) else key,
            cost(*args, **kwargs) if callable(cost) else cost,
            self._timeout,
        )

    def _for_block(self) -> tuple[_Key, _Cost, _Duration | None]:
        if callable(self._key) or callable(self._cost):
            raise TypeError("a key or cost may be a function in a decorator, but not in a with block")
        return self._key, self._cost, self._timeout
