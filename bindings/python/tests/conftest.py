import contextlib
import itertools
import os
import shutil
import subprocess

import pytest

import rlimit

numbers = itertools.count()


@contextlib.contextmanager
def start_redis(folder):
    program = os.environ.get("RLIMIT_TEST_SERVER") or shutil.which("valkey-server") or "redis-server"
    command = [program, "--port", "0", "--unixsocket", folder / "s", "--save", "", "--requirepass", "secret"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as server:
        try:
            assert any(b"ready to accept" in line.lower() for line in server.stdout)
            server.store = f"redis+unix://{folder / 's'}?pass=secret&timeout=1m"
            yield server
        finally:
            server.kill()


@pytest.fixture(scope="session")
def redis_url(tmp_path_factory):
    """A server that lasts for the whole run, and that no test disturbs."""
    with start_redis(tmp_path_factory.mktemp("redis")) as server:
        yield server.store


@pytest.fixture
def own_redis(tmp_path_factory):
    """The process of a server that a test may stop. Its `store` is its URL."""
    with start_redis(tmp_path_factory.mktemp("redis")) as server:
        yield server


# Each of these gives the options of a new limiter, with state of its own.


@pytest.fixture
def memory():
    return {}


@pytest.fixture
def shared(tmp_path):
    return {"name": "test", "store": f"shared:{tmp_path}"}


@pytest.fixture
def redis(redis_url):
    return {"name": f"test-{next(numbers)}", "store": redis_url}


@pytest.fixture(params=["memory", "shared"])
def local_store(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["memory", "shared", "redis"])
def any_store(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def clock():
    return rlimit.ManualClock()
