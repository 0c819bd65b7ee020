"""Public traces of real traffic, which are not part of the repository. `make test-python-data` runs these."""

import asyncio
import bisect
import csv
import itertools
from pathlib import Path

import pytest

import rlimit

pytestmark = pytest.mark.data
DATA = Path(__file__).parents[4] / "shared" / "data"
MINUTE = 60_000_000_000


def rows(name, **options):
    with (DATA / name).open(newline="", encoding="latin-1") as file:
        return list(csv.DictReader(file, **options))


@pytest.mark.parametrize(
    ("algorithm", "admitted"),
    [
        ("sliding_window", 9929),
        ("fixed_window", 9978),
        ("sliding_counter", 9949),
        ("token_bucket", 9999),
        ("leaky_bucket", 6651),
    ],
)
def test_nasa_access_log(algorithm, admitted, clock, any_store):
    limiter, answers = rlimit.Limiter(f"10/minute {algorithm}", clock=clock, **any_store), []
    for request in rows("nasa_http_1995-07-01.tsv", delimiter="\t", quoting=csv.QUOTE_NONE):
        clock.now_ns = int(request["time"]) * 1_000_000_000
        answers.append(limiter.allow(request["host"]))
    assert (sum(answers), len(answers)) == (admitted, 9999)


def busiest_minute(times, costs):
    totals = [0, *itertools.accumulate(costs)]
    return max(
        totals[end + 1] - totals[bisect.bisect_right(times, time - MINUTE)] for end, time in enumerate(times)
    )


def send_all(estimates, true_costs, store):
    """Offer every request at once, and return the time at which each was sent."""
    clock = rlimit.ManualClock()
    limiter = rlimit.Limiter("requests: 300/minute; tokens: 400000/minute", clock=clock, **store)

    async def send(estimate, true_cost):
        ticket = await limiter.wait_async(cost={"tokens": estimate})
        sent = clock.now_ns
        await ticket.settle_async({"tokens": true_cost})
        return sent

    async def run():
        return await asyncio.gather(*map(send, estimates, true_costs))

    return asyncio.run(run())


def test_azure_llm_requests(local_store):
    requests = rows("azure_llm_code_2023.csv")
    estimates = [int(request["ContextTokens"]) + 2000 for request in requests]
    true_costs = [int(request["ContextTokens"]) + int(request["GeneratedTokens"]) for request in requests]
    times = send_all(estimates, true_costs, local_store)
    assert len(times) == 8819 and times == sorted(times)
    assert busiest_minute(times, [1] * len(times)) <= 300
    assert busiest_minute(times, true_costs) <= 400_000
    best = send_all(true_costs, true_costs, {})[-1]
    print(f"{times[-1] / MINUTE} minutes with estimates, {best / MINUTE} with true costs")
    assert times[-1] <= 1.05 * best
