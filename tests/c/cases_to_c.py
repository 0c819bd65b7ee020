"""Prints tests/cases.json as the rows of the table in cases.c."""

import json
from pathlib import Path


def number(value):
    return "LIBRLIMIT_NEVER" if value == "never" else f"{int(value)}ull"


def labelled(value, item):
    pairs = value.items() if isinstance(value, dict) else [(None, value)]
    items = [f"{{{json.dumps(label) if label else 'NULL'}, {item(value)}}}" for label, value in pairs]
    return f"{{{', '.join(items)}}}, {len(items)}"


def row(case, index, step):
    expected = [
        f"{{true, {number(step.pop(name))}}}" if name in step else "{false, 0}"
        for name in ("allowed", "remaining", "retry_after_ns", "delay_ns")
    ]
    fields = [
        json.dumps(case["id"]),
        str(index),
        json.dumps(case["limits"]),
        json.dumps(step.pop("op")),
        number(step.pop("t_ns")),
        labelled(step.pop("key", ""), lambda key: f"KEY({json.dumps(key)})"),
        labelled(step.pop("cost", 1), number),
        number(step.pop("step", 0)),
        number(step.pop("duration_ns", 0)),
        json.dumps(step.pop("limits", "")),
        *expected,
    ]
    assert not step, f"{case['id']} has fields that cases.c does not know: {step}"
    return f"{{{', '.join(fields)}}},"


for case in json.loads((Path(__file__).parent.parent / "cases.json").read_text()):
    for index, step in enumerate(case["steps"]):
        print(row(case, index, step))
