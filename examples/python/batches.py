"""Why the algorithm matters: batches of 30, 50 and 70 requests against 100 a minute, under each."""

import rlimit

ALGORITHMS = ["sliding_window", "fixed_window", "sliding_counter", "token_bucket", "leaky_bucket"]
BATCHES = {10: 30, 40: 50, 70: 70}  # at this second, this many requests


def outcome(decision: rlimit.Decision) -> str:
    return "admitted" if decision else f"retry in {decision.retry_after:g} s"


def print_row(title: str, cells: list[str]) -> None:
    print("".join(f"{cell:18}" for cell in [title, *cells]).rstrip())


def main() -> None:
    print_row("100/minute", [f"{size} at {second} s" for second, size in BATCHES.items()])
    for algorithm in ALGORITHMS:
        clock = rlimit.ManualClock()
        limiter = rlimit.Limiter(f"100/minute {algorithm}", clock=clock)
        cells = []
        for second, size in BATCHES.items():
            clock.now_ns = second * 1_000_000_000
            cells.append(outcome(limiter.hit("client", cost=size)))
        print_row(algorithm, cells)


if __name__ == "__main__":
    main()
