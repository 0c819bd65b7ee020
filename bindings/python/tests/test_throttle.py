"""`throttle`, as a decorator and as a block."""

import asyncio
import contextlib
import functools
import inspect

import pytest

from rlimit import Limiter, RateLimited

SECOND = 1_000_000_000


@pytest.fixture
def limiter(clock):
    return Limiter("1/s leaky_bucket", clock=clock)


def test_a_function_keeps_its_signature_and_waits(limiter, clock):
    def send(host: str, data: bytes = b"") -> int:
        """Send it."""
        return len(data)

    throttled = limiter.throttle(key=lambda host, data: host, cost=lambda host, data: len(data))(send)
    assert (throttled.__name__, throttled.__doc__) == ("send", "Send it.")
    assert inspect.signature(throttled) == inspect.signature(send)
    assert [throttled("a", b"123"), throttled("b", data=b"1"), clock.now_ns] == [3, 1, 0]
    assert [throttled("a", b"1"), clock.now_ns] == [1, 3 * SECOND]


def test_a_refusal_keeps_the_function_from_running(limiter):
    calls = []
    record = limiter.throttle(timeout=0.5)(calls.append)
    record(1)
    with pytest.raises(RateLimited):
        record(2)
    assert calls == [1]


def test_whatever_gives_a_coroutine_is_awaited(limiter, clock):
    class Client:
        async def __call__(self, number):
            return number

        @limiter.throttle()
        async def method(self, number):
            return number

    throttle = limiter.throttle()
    for number, function in enumerate(
        [Client().method, throttle(Client()), throttle(functools.partial(Client().__call__))]
    ):
        assert inspect.iscoroutinefunction(function)
        assert (asyncio.run(function(number)), clock.now_ns) == (number, number * SECOND)


def test_an_async_def_under_another_decorator_never_blocks_the_loop():
    limiter = Limiter("1/day")

    async def fetch():
        return "page"

    passes_it_on = limiter.throttle()(functools.wraps(fetch)(lambda: fetch()))
    runs_it = limiter.throttle()(functools.wraps(fetch)(lambda: asyncio.run(fetch())))

    async def run():
        asyncio.get_running_loop().call_soon(limiter.reset)
        return await passes_it_on()

    assert [runs_it(), asyncio.run(run()), limiter.allow()] == ["page", "page", False]


def test_a_generator_waits_once_when_it_starts(limiter, clock):
    @limiter.throttle()
    def pages():
        return (yield 1) + (yield 2)

    assert inspect.isgeneratorfunction(pages)
    first, second = pages(), pages()
    assert (next(first), first.send(10), clock.now_ns) == (1, 2, 0)
    assert (next(second), clock.now_ns) == (1, SECOND)
    with pytest.raises(StopIteration, match="30"):
        first.send(20)


def test_an_async_generator_gets_what_is_sent_and_thrown(limiter, clock):
    seen = []

    @limiter.throttle()
    async def stream():
        try:
            seen.append((yield 1))
            yield 2
        except KeyError:
            seen.append("caught")
        finally:
            seen.append("closed")

    async def run():
        assert [item async for item in stream()] == [1, 2]
        async with contextlib.aclosing(stream()) as items:
            assert [await anext(items), await items.asend("sent")] == [1, 2]
        async with contextlib.asynccontextmanager(stream)():
            raise KeyError

    assert inspect.isasyncgenfunction(stream)
    asyncio.run(run())
    assert (seen, clock.now_ns) == ([None, "closed", "sent", "closed", "caught", "closed"], 2 * SECOND)


def test_blocks_give_the_decision_and_let_errors_through(limiter, clock):
    throttle = limiter.throttle("k", cost=5)

    async def run():
        async with throttle as decision:
            assert decision and clock.now_ns == 2 * SECOND
            raise KeyError

    with pytest.raises(KeyError), throttle as decision:
        decision.settle(2)
        raise KeyError
    with pytest.raises(KeyError):
        asyncio.run(run())


def test_misuse_names_the_cause(limiter):
    with pytest.raises(TypeError, match="not in a with block"), limiter.throttle(key=str):
        pass
    for args, kwargs in [((), {}), (("hello",), {}), ((1, 2), {}), ((), {"end": ""})]:
        with pytest.raises(TypeError, match="with the parentheses"):
            limiter.throttle(print)(*args, **kwargs)
    with pytest.raises(TypeError, match="below any @classmethod"):
        limiter.throttle()(classmethod(print))
