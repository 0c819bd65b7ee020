"""The time that a rate limiter adds to a request, with no server or network around it."""

import asyncio
import io
import itertools
import logging
import os
import random
import sys
import time
from collections.abc import Callable, Iterator
from ipaddress import IPv4Address
from typing import Any

from harness import shared_store
from http_contenders import ROOMY, fastapi_app, flask_app

# Many short rounds, since a busy machine interrupts a long one, and so would count against the slower side.
ROUNDS = 600
REQUESTS = 10
HEADERS = {
    "Host": "app.test",
    "User-Agent": "Mozilla/5.0 (X11; Linux x86_64)",
    "Accept": "*/*",
    "Accept-Encoding": "gzip, deflate, br",
    "Accept-Language": "en",
    "Connection": "keep-alive",
}

Reply = tuple[int, list[Any]]
Driver = Callable[[Any, list[str]], tuple[float, Reply]]
"""Sends one request from each address. Gives the microseconds for each, and the last status and headers."""

loop = asyncio.new_event_loop()


def drive_asgi(app: Any, addresses: list[str]) -> tuple[float, Reply]:
    headers = [(name.lower().encode(), value.encode()) for name, value in HEADERS.items()]
    base = {"type": "http", "method": "GET", "path": "/", "query_string": b"", "headers": headers}
    base["asgi"] = {"version": "3.0", "spec_version": "2.3"}
    scopes = [{**base, "client": (address, 50000)} for address in addresses]
    reply: Reply = (0, [])

    async def receive() -> dict[str, Any]:
        return {"type": "http.request"}

    async def send(message: dict[str, Any]) -> None:
        nonlocal reply
        if "status" in message:
            reply = message["status"], message["headers"]

    async def run() -> float:
        start = time.perf_counter()
        while scopes:
            await app(scopes.pop(), receive, send)
        return time.perf_counter() - start

    return loop.run_until_complete(run()) / len(addresses) * 1e6, reply


def drive_wsgi(app: Any, addresses: list[str]) -> tuple[float, Reply]:
    base: dict[str, Any] = {
        f"HTTP_{name.upper().replace('-', '_')}": value for name, value in HEADERS.items()
    }
    base |= {"REQUEST_METHOD": "GET", "PATH_INFO": "/", "SERVER_NAME": "app.test", "SERVER_PORT": "80"}
    base |= {"wsgi.url_scheme": "http", "wsgi.input": io.BytesIO(), "wsgi.errors": sys.stderr}
    environs = [{**base, "REMOTE_ADDR": address} for address in addresses]
    reply: Reply = (0, [])

    def start_response(status: str, headers: list[Any], exc_info: object = None) -> None:
        nonlocal reply
        reply = int(status[:3]), headers

    start = time.perf_counter()
    while environs:
        b"".join(app(environs.pop(), start_response))
    return (time.perf_counter() - start) / len(addresses) * 1e6, reply


def batches(clients: int) -> Iterator[list[str]]:
    generator = random.Random(clients)
    pool = itertools.cycle([str(IPv4Address(generator.getrandbits(32))) for _ in range(clients)])
    while True:
        yield list(itertools.islice(pool, REQUESTS))


def measure(drive: Driver, apps: dict[str, Any], clients: int, status: int) -> dict[str, float]:
    """Each application's best round. They take turns, and their answers are checked."""
    times: dict[str, list[float]] = {guard: [] for guard in apps}
    for number, addresses in enumerate(itertools.islice(batches(clients), ROUNDS + 1)):
        for guard in random.sample(list(apps), len(apps)):
            micros, (last_status, headers) = drive(apps[guard], addresses)
            if number > 0:
                has_headers = "x-ratelimit-remaining" in str(headers).lower()
                if last_status != status or has_headers == (guard == "bare"):
                    raise SystemExit(f"{guard} answered {last_status} with {headers}")
                times[guard].append(micros)
    return {guard: min(rounds) for guard, rounds in times.items()}


def row(work: str, peer: str, ours: float, theirs: float, target: str = "") -> None:
    print(
        f"| {work} | {ours:.1f} µs | {peer} {theirs:.1f} µs | {theirs / ours:.1f}x | {target} |", flush=True
    )


def compare(framework: str, peer: str, build: Callable[..., Any], drive: Driver, place: str) -> None:
    guards = [f"rlimit {place}", f"peer {place}"]
    for clients in (100, 100_000) if place == "middleware" else (100,):
        times = measure(drive, {guard: build(guard, ROOMY) for guard in ["bare", *guards]}, clients, 200)
        bare = times["bare"]
        ours, theirs = (times[guard] - bare for guard in guards)
        who = "100 clients" if clients == 100 else "each from a new client"
        row(
            f"{framework} {place}: added to a request, {who}",
            peer,
            ours,
            theirs,
            "10x" * (place == "middleware"),
        )
    times = measure(drive, {guard: build(guard, "1/hour") for guard in guards}, REQUESTS, 429)
    ours, theirs = (times[guard] for guard in guards)
    # A route's refusal passes through all of the framework, as a bare request does.
    row(f"{framework} {place}: a whole refusal, where a bare request takes {bare:.0f} µs", peer, ours, theirs)


def main() -> None:
    logging.disable()
    print("\n### HTTP helpers\n\n| work | rlimit | peer | ratio | target |\n|---|---|---|---|---|")
    with shared_store() as store:
        os.environ["RLIMIT_BENCH_STORE"] = store
        for place in "middleware", "route":
            compare("FastAPI", "slowapi", fastapi_app, drive_asgi, place)
            compare("Flask", "Flask-Limiter", flask_app, drive_wsgi, place)


if __name__ == "__main__":
    main()
