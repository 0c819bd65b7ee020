"""Requests a second under wrk, from one worker: bare, behind rlimit's middleware, and behind its peer."""

import contextlib
import http.client
import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from harness import shared_store

ROUNDS = 4
GUARDS = ["bare", "rlimit middleware", "peer middleware"]
COMMANDS = {
    "uvicorn": "--factory http_contenders:served --no-access-log --log-level warning --port {port}",
    "gunicorn": "http_contenders:served() --no-control-socket --log-level warning --bind 127.0.0.1:{port}",
}


def first_reply(port: int, process: subprocess.Popen[bytes]) -> http.client.HTTPResponse:
    while process.poll() is None:
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
        with contextlib.suppress(ConnectionError), contextlib.closing(connection):
            connection.request("GET", "/")
            return connection.getresponse()
        time.sleep(0.1)
    raise SystemExit(f"{process.args!r} did not start")


@contextlib.contextmanager
def serving(server: str, guard: str, store: str) -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    env = {
        **os.environ,
        "RLIMIT_BENCH_SERVER": server,
        "RLIMIT_BENCH_GUARD": guard,
        "RLIMIT_BENCH_STORE": store,
    }
    command = [sys.executable, "-m", server, *COMMANDS[server].format(port=port).split()]
    with subprocess.Popen(command, env=env, cwd=Path(__file__).parent) as process:
        try:
            if ("X-RateLimit-Remaining" in first_reply(port, process).headers) == (guard == "bare"):
                raise SystemExit(f"{guard} under {server} has the wrong headers")
            yield port
        finally:
            process.terminate()


def requests_a_second(port: int) -> float:
    report = subprocess.check_output(["wrk", "-t1", "-c16", "-d1s", f"http://127.0.0.1:{port}/"], text=True)
    rate = re.search(r"Requests/sec:\s*(\S+)", report)
    if rate is None or "Non-2xx" in report:
        raise SystemExit(report)
    return float(rate[1])


def main() -> None:
    print("\n### One worker under wrk\n")
    print("| requests a second | bare | rlimit | peer | ratio |\n|---|---|---|---|---|")
    for server, framework, peer in ("uvicorn", "FastAPI", "slowapi"), ("gunicorn", "Flask", "Flask-Limiter"):
        with shared_store() as store, contextlib.ExitStack() as stack:
            ports = [stack.enter_context(serving(server, guard, store)) for guard in GUARDS]
            rounds = [[requests_a_second(port) for port in ports] for _ in range(ROUNDS)]
        bare, ours, theirs = map(max, zip(*rounds, strict=True))
        print(
            f"| {framework}, {server} | {bare:,.0f} | {ours:,.0f} ({ours / bare:.0%}) "
            f"| {peer} {theirs:,.0f} ({theirs / bare:.0%}) | {ours / theirs:.2f}x |"
        )


if __name__ == "__main__":
    main()
