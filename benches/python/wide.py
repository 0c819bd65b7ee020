"""Every verb, algorithm and store, sync and async; shapes of traffic; building a limiter; and the import.

Arguments choose some of: memory, shared, redis, traffic, start-up.
"""

import itertools
import random
import subprocess
import sys

from harness import duration, ipv4_keys, loop, print_table, race, redis_server, shared_store

import rlimit

ALGORITHMS = ["sliding_window", "fixed_window", "sliding_counter", "token_bucket", "leaky_bucket"]
BATCH = 64
VERBS = {
    "allow": "limiter.allow(key)",
    "allow, by keyword": "limiter.allow(key, cost=2)",
    "hit": "limiter.hit(key)",
    "peek": "limiter.peek(key)",
    f"allow_many, each of {BATCH}": "limiter.allow_many(key)",
    "reserve": "limiter.reserve(key)",
    "wait": "limiter.wait(key)",
    "throttle": "throttled(key)",
    "hit and settle": "limiter.hit(key).settle(0)",
    "pause": "limiter.pause(key, 1e-6)",
    "hit and reset": "limiter.hit(key); limiter.reset(key)",
    "allow_async": "await limiter.allow_async(key)",
    "hit_async": "await limiter.hit_async(key)",
    "peek_async": "await limiter.peek_async(key)",
    "wait_async": "await limiter.wait_async(key)",
    "hit and settle_async": "await limiter.hit(key).settle_async(0)",
}
names = (f"bench-{number}" for number in itertools.count())


def build(limits, store):
    return rlimit.Limiter(limits, name=next(names), store=store)


def verb_row(verb, store, keys):
    batch = BATCH if "many" in verb else 1
    if batch > 1:
        keys = [keys[start : start + batch] for start in range(0, len(keys) - batch + 1, batch)]
    limiters = [build(f"100000000/second {algorithm}", store) for algorithm in ALGORITHMS]
    contenders = [
        loop(VERBS[verb], keys, limiter=limiter, throttled=limiter.throttle(key=str)(len))
        for limiter in limiters
    ]
    return [verb, *(duration(time / batch) for time in race(*contenders, rounds=4))]


def traffic_rows(stores):
    generator = random.Random(0)
    many = ipv4_keys(1_000_000, 1_000_000)
    three = "10000/second; 100000/minute token_bucket; 1000000/day fixed_window"
    labelled = "user: 10000/second; ip: 100000/minute"
    shapes = {
        "one key": ("100000000/second", [""] * 50_000),
        "a million keys": ("100/minute", many),
        "skewed keys": (
            "100/minute",
            [many[int(generator.paretovariate(0.3)) % len(many)] for _ in range(200_000)],
        ),
        "keys that keep changing": ("100/ms", many[:200_000]),
        "200-byte keys": ("100/minute", [key.ljust(200, "x") for key in ipv4_keys(1000, 1000)] * 50),
        "non-ASCII keys": ("100/minute", [key + "é" for key in ipv4_keys(1000, 1000)] * 50),
        "bytes keys": ("100/minute", [key.encode() for key in ipv4_keys(1000, 1000)] * 50),
        "three limits": (three, ipv4_keys(1000, 50_000)),
        "two keys by label": (
            labelled,
            [{"user": key, "ip": key[::-1]} for key in ipv4_keys(1000, 1000)] * 50,
        ),
    }
    for shape, (limits, keys) in shapes.items():
        pairs = itertools.product(stores, ["allow", "hit"])
        contenders = [loop(VERBS[verb], keys, limiter=build(limits, store)) for store, verb in pairs]
        yield [shape, *map(duration, race(*contenders, rounds=3))]


def import_time(module):
    script = (
        f"import time; start = time.perf_counter_ns(); import {module}; print(time.perf_counter_ns() - start)"
    )
    return lambda: float(subprocess.check_output([sys.executable, "-c", script]))


def start_up_rows(stores):
    for title, store in stores.items():
        statement = "Limiter('100/minute', name='start-up', store=store)"
        contender = loop(statement, range(200), Limiter=rlimit.Limiter, store=store)
        yield f"build a limiter and drop it, {title}", duration(*race(contender, rounds=5))
    modules = ["rlimit", "floodgate", "aiolimiter", "limits"]
    for module, time in zip(modules, race(*map(import_time, modules), rounds=5), strict=True):
        yield f"`import {module}`", duration(time)


def table(part, stores):
    if part == "traffic":
        header = ["traffic", "allow, memory", "hit, memory", "allow, shared", "hit, shared"]
        return "Shapes of traffic", header, traffic_rows(["memory", stores["shared"]])
    if part == "start-up":
        return "Start-up", ["work", "time"], start_up_rows(stores)
    keys = ipv4_keys(64, 128) if part == "redis" else ipv4_keys(1000, 10_000)
    return f"Each verb, {part}", ["verb", *ALGORITHMS], (verb_row(verb, stores[part], keys) for verb in VERBS)


def main():
    with shared_store() as shared, redis_server() as url:
        stores = {"memory": "memory", "shared": shared, "redis": url}
        for part in sys.argv[1:] or [*stores, "traffic", "start-up"]:
            print_table(*table(part, stores))


if __name__ == "__main__":
    main()
