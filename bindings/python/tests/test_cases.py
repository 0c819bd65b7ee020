"""The table of decisions that every language runs, through the blocking verbs and their async twins."""

import asyncio
import json
import math
from pathlib import Path

import pytest

import rlimit

CASES = json.loads((Path(__file__).parents[3] / "tests" / "cases.json").read_text())


async def run_step(limiter, step, earlier, twin):
    key, cost = step.get("key", ""), step.get("cost", 1)
    target, arguments = limiter, (key, cost)
    match step["op"]:
        case "settle":
            target, arguments = earlier[step["step"]], (cost,)
        case "pause":
            arguments = (key, step["duration_ns"] / 1e9)
        case "set_limits":
            arguments = (step["limits"],)
    if twin:
        return await getattr(target, step["op"] + "_async")(*arguments)
    return getattr(target, step["op"])(*arguments)


def check(step, decision, tick_ns):
    for name in step.keys() & {"allowed", "remaining"}:
        assert getattr(decision, name) == step[name], step
    for name in step.keys() & {"retry_after_ns", "delay_ns"}:
        expected = math.inf if step[name] == "never" else -(-step[name] // tick_ns) * tick_ns / 1e9
        assert getattr(decision, name.removesuffix("_ns")) == expected, step


@pytest.mark.parametrize("twin", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_case(case, twin, any_store, clock):
    limiter = rlimit.Limiter(case["limits"], clock=clock, **any_store)

    async def run():
        decisions = []
        for step in case["steps"]:
            clock.now_ns = step["t_ns"]
            decisions.append(await run_step(limiter, step, decisions, twin))
            check(step, decisions[-1], 1)

    asyncio.run(run())
