"""Ways to reach an application: in this process, or through real servers on loopback."""

import asyncio
import contextlib
import http.client
import inspect
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import http_apps
import httpx

import rlimit

FIELDS = ["X-RateLimit-Limit", "X-RateLimit-Remaining", "X-RateLimit-Reset", "RateLimit-Policy", "RateLimit"]
START = {"type": "http.response.start", "status": 200}


def private(limits, clock=None):
    """A limiter whose time stands still, so that a busy machine changes no answer."""
    return rlimit.Limiter(limits, store="memory", clock=clock or rlimit.ManualClock())


def call(app, path="/item/1", *, peer="192.0.2.1", headers=(), method="GET", content=None):
    """One request to an ASGI or WSGI application, in this process."""
    request = httpx.Request(method, f"http://app.test{path}", headers=headers, content=content)
    if not inspect.iscoroutinefunction(app.__call__):
        response = httpx.WSGITransport(app, remote_addr=peer or "").handle_request(request)
        with contextlib.closing(response):
            response.read()
        return response

    async def send():
        response = await httpx.ASGITransport(app, client=peer and (peer, 5000)).handle_async_request(request)
        await response.aread()
        return response

    return asyncio.run(send())


def scope_of(kind="http", path="/", **more):
    return {"type": kind, "path": path, "client": ("192.0.2.1", 5000), "headers": [], **more}


async def messages_of(app, scope, inbox=None):
    sent = []

    async def send(message):
        sent.append(message)

    await app(scope, (inbox or asyncio.Queue()).get, send)
    return sent


async def ok(scope, receive, send):
    await send(START)


def statuses(app, count, path="/item/1", **request):
    return [call(app, path, **request).status_code for _ in range(count)]


def assert_fields_once(response):
    assert {name: len(response.headers.get_list(name)) for name in FIELDS} == dict.fromkeys(FIELDS, 1)


def until(condition, what, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def connect(address):
    if isinstance(address, int):
        return socket.create_connection(("127.0.0.1", address), timeout=60)
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(60)
    try:
        connection.connect(address)
    except OSError:
        connection.close()
        raise
    return connection


@dataclass
class Server:
    address: int | str
    folder: Path
    process: subprocess.Popen
    log_file: Path

    @property
    def url(self):
        return f"http://127.0.0.1:{self.address}"

    def log(self):
        return self.log_file.read_text()

    def workers(self):
        return {int(file.name.removeprefix("worker-")) for file in self.folder.glob("worker-*")}

    def is_listening(self):
        assert self.process.poll() is None, self.log()
        with contextlib.suppress(OSError), connect(self.address):
            return True

    def get(self, path="/item/1", headers=(), source=None):
        """One request on a connection of its own. `source` is the loopback address to call from."""
        connection = http.client.HTTPConnection(
            "127.0.0.1", self.address if source else 80, timeout=60, source_address=source and (source, 0)
        )
        with contextlib.closing(connection):
            if not source:
                connection.sock = connect(self.address)
            connection.putrequest("GET", path)
            for name, value in headers:
                connection.putheader(name, value)
            connection.endheaders()
            reply = connection.getresponse()
            return httpx.Response(reply.status, headers=reply.getheaders(), content=reply.read())

    def get_many(self, count, headers=lambda number: (), source=None):
        with ThreadPoolExecutor(16) as pool:
            return list(
                pool.map(lambda number: self.get(f"/item/{number}", headers(number), source), range(count))
            )


@contextlib.contextmanager
def running(command, address, folder, env=None):
    log_file = folder / f"{time.monotonic_ns()}.log"
    with log_file.open("w") as log:
        process = subprocess.Popen(
            command, stdout=log, stderr=log, env=env, cwd=folder, start_new_session=True
        )
    try:
        server = Server(address, folder, process, log_file)
        until(server.is_listening, command[:3])
        yield server
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextlib.contextmanager
def serve(folder, kind, limits, *, workers=1, flags=(), unix=False, name="test", store=..., **options):
    """uvicorn or gunicorn, whichever suits the kind of application. Nothing may raise in it."""
    address = str(folder / "s") if unix else free_port()
    if kind in http_apps.ASGI_KINDS:
        bind = ["--uds", address] if unix else ["--port", str(address)]
        command = ["uvicorn", "--factory", "http_apps:from_environment", "--no-access-log", *bind]
        command += ["--timeout-worker-healthcheck", "60"]
    else:
        bind = f"unix:{address}" if unix else f"127.0.0.1:{address}"
        command = ["gunicorn", "http_apps:from_environment()", "--bind", bind, "--no-control-socket"]
    setup = {
        "kind": kind,
        "limits": limits,
        "name": name,
        "store": f"shared:{folder}" if store is ... else store,
        "track_refused": options.pop("track_refused", False),
        "options": options,
        "folder": str(folder),
        "preload": "--preload" in flags,
        "hold": 0.005 if workers > 1 else 0,
    }
    env = {
        **os.environ,
        "RLIMIT_TEST_APP": json.dumps(setup),
        "PYTHONPATH": os.pathsep.join(
            [str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
        ),
    }
    with running(
        [sys.executable, "-m", *command, "--workers", str(workers), *flags], address, folder, env
    ) as server:
        until(lambda: server.is_listening() and len(server.workers()) >= workers, "the workers")
        yield server
        assert "Traceback" not in server.log(), server.log()


@contextlib.contextmanager
def nginx(folder, location):
    program = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
    assert program, "nginx is not installed; `make test-http` installs it"
    port = free_port()
    temporary = "".join(
        f"{use}_temp_path {use};" for use in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (folder / "nginx.conf").write_text(
        f"""daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
        http {{ access_log off; {temporary}
            server {{ listen 127.0.0.1:{port}; location / {{ {location} }} }} }}"""
    )
    with running([program, "-p", str(folder), "-e", "stderr", "-c", "nginx.conf"], port, folder) as server:
        yield server
