import itertools
import os
import shutil
import subprocess

import pytest

import rlimit

numbers = itertools.count()


@pytest.fixture(scope="session")
def redis_url(tmp_path_factory):
    """A server that lasts for the whole run, and that no test disturbs."""
    program = os.environ.get("RLIMIT_TEST_SERVER") or shutil.which("valkey-server") or "redis-server"
    folder = tmp_path_factory.mktemp("redis")
    command = [program, "--port", "0", "--unixsocket", folder / "s", "--save", ""]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as server:
        try:
            assert any(b"ready to accept" in line.lower() for line in server.stdout)
            yield f"redis+unix://{folder / 's'}?timeout=1m"
        finally:
            server.kill()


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
