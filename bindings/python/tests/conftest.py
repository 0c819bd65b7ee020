import pytest

import rlimit


@pytest.fixture
def shared(tmp_path):
    """The options of a limiter in a shared store of its own."""
    return {"name": "test", "store": f"shared:{tmp_path}"}


@pytest.fixture(params=["memory", "shared"])
def any_store(request):
    """The options of a new limiter, in each store in turn."""
    return {} if request.param == "memory" else request.getfixturevalue("shared")


@pytest.fixture
def clock():
    return rlimit.ManualClock()
