"""The Python module beside its peers. Arguments choose some of the parts that are listed at the end."""

import asyncio
import itertools
import multiprocessing
import statistics
import subprocess
import sys
import threading
import time
from datetime import timedelta
from pathlib import Path

import aiolimiter
import floodgate
import limits
import pyrate_limiter
from harness import (
    COMPARISON,
    compare,
    duration,
    ipv4_keys,
    loop,
    print_table,
    race,
    redis_server,
    shared_store,
)

import rlimit

# A count that no round reaches, and one that every key reaches at once.
TRAFFIC = {"admitting": 10**9, "refusing": 1}


def moving_window(count, keys, storage="memory://"):
    window = limits.strategies.MovingWindowRateLimiter(limits.storage.storage_from_string(storage))
    return loop("window.hit(item, key)", keys, window=window, item=limits.RateLimitItemPerHour(count))


def allow_rows():
    for size, calls, rounds in [(1000, 100_000, 25), (1_000_000, 1_000_000, 4)]:
        keys = ipv4_keys(size, calls)
        for algorithm in ["fixed_window", "token_bucket", "sliding_window"]:
            for traffic, count in TRAFFIC.items():
                ours = loop("limiter.allow(key)", keys, limiter=rlimit.Limiter(f"{count}/hour {algorithm}"))
                mapping = floodgate.FixedMapping(count, timedelta(hours=1))
                theirs = loop("mapping.trigger(key)", keys, mapping=mapping)
                work = f"`allow`, {algorithm}, {size:,} keys, {traffic}"
                yield compare(work, ours, "floodgate-rs", theirs, 2.5, rounds)
        # The floor: finding the key at all, with its hash already known and no clock or lock.
        lookup = loop("table.get(key)", keys, table=dict.fromkeys(keys))
        mapping = floodgate.FixedMapping(TRAFFIC["admitting"], timedelta(hours=1))
        theirs = loop("mapping.trigger(key)", keys, mapping=mapping)
        yield compare(f"*`dict.get`*, {size:,} keys", lookup, "floodgate-rs, admitting", theirs, None, rounds)


def hit_rows():
    keys = ipv4_keys(1000, 10_000)
    for traffic, count in {"admitting": 1000, "refusing": 1}.items():
        ours = loop("limiter.hit(key)", keys, limiter=rlimit.Limiter(f"{count}/hour"))
        work = f"`hit`, sliding_window, 1,000 keys, {traffic}"
        yield compare(work, ours, "limits", moving_window(count, keys), 35)


def calls():
    print_table("Calls", COMPARISON, (row for rows in (allow_rows(), hit_rows()) for row in rows))


def plan_rows():
    def row(work, ours, other, theirs, most):
        our_time, their_time = race(ours, theirs)
        ratio = our_time / their_time
        goal = "" if most is None else f"at most {most:g}x" + ("" if ratio <= most else ", missed")
        return work, duration(our_time), other, duration(their_time), f"{ratio:.2f}x", goal

    keys, count = ipv4_keys(10_000, 20_000), TRAFFIC["admitting"]

    def hit(limits):
        return loop("limiter.hit(key)", keys, limiter=rlimit.Limiter(limits))

    def by_plan(algorithm, size):
        """Each customer keeps to one of `size` plans."""
        texts = [f"{count + number}/hour {algorithm}" for number in range(size)]
        plan_of = dict(zip(dict.fromkeys(keys), itertools.cycle(texts), strict=False))
        calls = [(plan_of[key], key) for key in keys]
        return loop("api.with_limits(key[0]).hit(key[1])", calls, api=rlimit.Limiter("1/hour"))

    for algorithm in ["fixed_window", "token_bucket", "sliding_window"]:
        for size, most in [(10, 2.5), (1000, 2.5), (10_000, None)]:
            work = f"`with_limits(text).hit`, {algorithm}, {size:,} texts"
            yield row(work, by_plan(algorithm, size), "`hit`", hit(f"{count}/hour {algorithm}"), most)
    calendar = hit(f"{count}/month tz=Europe/Berlin anchor=2026-01-31")
    yield row("`hit`, calendar_window", calendar, "fixed_window", hit(f"{count}/hour fixed_window"), 1.2)
    three = hit(f"{count}/minute; {count}/hour token_bucket; {count}/day fixed_window")
    yield row("`hit` under three limits", three, "`hit`", hit(f"{count}/minute"), 2.5)
    logins = rlimit.Limiter(f"user: {count}/minute; ip: {count}/hour")
    by_label = loop("limiter.hit(key)", [{"user": key, "ip": key[::-1]} for key in keys], limiter=logins)
    yield row("`hit` with two keys by label", by_label, "`hit`", hit(f"{count}/minute"), 3)


def plans():
    print_table(
        "Plans, calendars and labels", ["work", "time", "beside", "its time", "ratio", "target"], plan_rows()
    )


FILL = """
import sys, time, harness, limits, rlimit
def resident(): return int(open("/proc/self/statm").read().split()[1]) * 4096
keys = harness.ipv4_keys(1_000_000, 1_000_000)
import ctypes; ctypes.CDLL(None).malloc_trim(0)
{setup}
before, slowest, clock = resident(), 0, time.thread_time_ns
for key in keys:
    start = clock()
    {call}
    slowest = max(slowest, clock() - start)
print((resident() - before) / len(keys), slowest)
"""


def memory():
    def fill(name, setup, call):
        script = FILL.format(setup=setup, call=call)
        size, slowest = subprocess.check_output(
            [sys.executable, "-c", script], cwd=Path(__file__).parent
        ).split()
        return name, f"{float(size):.0f} B", duration(float(slowest))

    rows = [
        fill(f"ours, {algorithm}", f"limiter = rlimit.Limiter('9/hour {algorithm}')", "limiter.hit(key)")
        for algorithm in ["sliding_window", "token_bucket"]
    ]
    setup = (
        "window = limits.strategies.FixedWindowRateLimiter(limits.storage.MemoryStorage()); "
        "item = limits.parse('9/hour')"
    )
    rows += [fill("limits, fixed window", setup, "window.hit(item, key)"), ("target", "50 B", "1 ms")]
    print_table(
        "A million keys, called once", ["limiter", "resident, each key", "slowest call, CPU time"], rows
    )


def pace(verb, waiters):
    """The calls a second that `waiters` get through 1000/s, over two seconds, and the stalls.

    A stall is a gap of over 3 ms, as on a busy machine. The limiter does not make up for it, by design.
    """
    limiter, times = rlimit.Limiter("1000/s leaky_bucket"), []

    async def task():
        for _ in range(2000 // waiters):
            await limiter.wait_async()
            times.append(time.perf_counter())

    async def tasks():
        await asyncio.gather(*(task() for _ in range(waiters)))

    if verb == "wait_async":
        asyncio.run(tasks())
    else:
        times = [limiter.wait() and time.perf_counter() for _ in range(2000)]
    gaps = [later - earlier for earlier, later in itertools.pairwise(times)]
    return len(gaps) / sum(gaps), sum(gap > 0.003 for gap in gaps)


def crowd(size, make_wait):
    """The CPU time for each task to queue, be woken in its turn and leave."""

    async def run():
        wait, start = make_wait(), time.process_time_ns()
        await asyncio.gather(*(wait() for _ in range(size)))
        return (time.process_time_ns() - start) / size

    return lambda: asyncio.run(run())


def limiter_queue():
    return rlimit.Limiter("1/s leaky_bucket", clock=rlimit.ManualClock()).wait_async


def lock_queue():
    """Shows how much of any growth is asyncio's own, and the garbage collector's."""
    lock = asyncio.Lock()

    async def wait():
        async with lock:
            await asyncio.sleep(0)

    return wait


def crowd_rows():
    for name, queue in {"`wait_async`, manual clock": limiter_queue, "`asyncio.Lock`": lock_queue}.items():
        few, many = race(crowd(10_000, queue), crowd(100_000, queue), rounds=2)
        yield name, duration(few), duration(many), f"{many / few:.2f}"


def waiting():
    def no_wait(algorithm):
        keys = range(50_000)
        ours = loop("await limiter.wait_async()", keys, limiter=rlimit.Limiter(f"1000000000/s {algorithm}"))
        theirs = lambda: loop("await limiter.acquire()", keys, limiter=aiolimiter.AsyncLimiter(10**9, 1))()  # noqa: E731
        return compare(f"`wait_async` that need not wait, {algorithm}", ours, "aiolimiter", theirs, 3)

    print_table("Waiting", COMPARISON, map(no_wait, ["token_bucket", "sliding_window"]))
    rows = []
    for verb, waiters in [("wait", 1), ("wait_async", 1), ("wait_async", 100)]:
        rate, stalls = max(pace(verb, waiters) for _ in range(2))
        rows.append((f"`{verb}`", waiters, f"{rate:.1f}", f"{rate / 10 - 100:+.2f}%", "1%", stalls))
    print_table(
        "The pace of 1000/s leaky_bucket",
        ["verb", "waiters", "calls a second", "error", "target", "stalls"],
        rows,
    )
    print_table("CPU time for each queued task", ["queue", "of 10,000", "of 100,000", "ratio"], crowd_rows())


def shared_rows(store, url):
    keys = ipv4_keys(1000, 2000)
    for traffic, count in {"admitting": 10**6, "refusing": 1}.items():
        limiter = rlimit.Limiter(f"{count}/hour", name=traffic, store=store)
        bucket = pyrate_limiter.MultiprocessBucket.init(
            [pyrate_limiter.Rate(count, pyrate_limiter.Duration.HOUR)]
        )
        peer = pyrate_limiter.Limiter(bucket)
        # Its clean-up thread starts by taking the lock, and meanwhile calls fail without doing the work.
        time.sleep(0.5)
        theirs = loop("limiter.try_acquire(blocking=False)", range(200), limiter=peer)
        ours = loop("limiter.hit()", range(2000), limiter=limiter)
        yield compare(f"`hit`, one key, {traffic}", ours, "pyrate-limiter, multiprocess", theirs, rounds=5)
        ours, theirs = loop("limiter.hit(key)", keys, limiter=limiter), moving_window(count, keys, url)
        yield compare(f"`hit`, 1,000 keys, {traffic}", ours, "limits, local Redis", theirs, rounds=5)


def shared():
    with shared_store() as store, redis_server() as url:
        print_table("The shared store, sliding window", COMPARISON, shared_rows(store, url))


def permit_rows():
    keys, limiter = ipv4_keys(1000, 10_000), rlimit.Limiter("8 concurrent")
    ours = loop("with limiter.acquire(key): pass", keys, limiter=limiter)
    theirs = loop("with semaphore: pass", keys, semaphore=threading.Semaphore(8))
    yield compare("`with limiter.acquire(key)`", ours, "threading.Semaphore", theirs, 3)
    ours = loop("async with await limiter.acquire_async(key): pass", keys, limiter=limiter)
    theirs = loop("async with semaphore: pass  # awaits", keys, semaphore=asyncio.Semaphore(8))
    yield compare("`async with await limiter.acquire_async(key)`", ours, "asyncio.Semaphore", theirs, 1)


def take_over(limiter, pipe):
    pipe.send("started")
    while pipe.recv():
        with limiter.acquire():
            admitted = time.monotonic_ns()
        pipe.send(admitted)


def hand_over(store):
    """The times from a release in this process until a waiter in another has the permit."""
    limiter, times = rlimit.Limiter("1 concurrent", name="hand-over", store=store), []
    context = multiprocessing.get_context("spawn")
    pipe, far_end = context.Pipe()
    waiter = context.Process(target=take_over, args=(limiter, far_end))
    waiter.start()
    pipe.recv()
    for _ in range(200):
        with limiter.acquire():
            pipe.send(True)
            time.sleep(0.01)  # for the other to fall asleep
            released = time.monotonic_ns()
        times.append(pipe.recv() - released)
    pipe.send(False)
    waiter.join()
    return duration(statistics.median(times)), duration(statistics.quantiles(times, n=100)[-1])


def permits():
    print_table("Permits", COMPARISON, permit_rows())
    with shared_store() as store, redis_server() as url:
        rows = [("shared memory", *hand_over(store), "1 ms"), ("local Redis", *hand_over(url), "")]
    print_table("Handing a permit to another process", ["store", "median", "99th percentile", "target"], rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in [calls, plans, memory, waiting, shared, permits]}
    for name in sys.argv[1:] or parts:
        parts[name]()
