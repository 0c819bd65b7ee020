"""An LLM client under a request limit and a token limit, whose true cost is known only after the reply.

Each call waits for room for its worst case, and gives back what it did not use, which lets the next ones in.
The periods are seconds, not minutes, to keep the example short.
"""

import asyncio
import time
from dataclasses import dataclass

import rlimit

MAX_REPLY_TOKENS = 1000

llm = rlimit.Limiter("requests: 30/second; tokens: 9000/second")


@dataclass
class Reply:
    text: str
    total_tokens: int


def count_tokens(text: str) -> int:
    return len(text) // 4


async def call_model(prompt: str) -> Reply:
    """Stands in for the provider's API."""
    await asyncio.sleep(0.02)
    text = prompt.upper() * 10
    return Reply(text, count_tokens(prompt + text))


async def ask(prompt: str) -> Reply:
    ticket = await llm.wait_async(cost={"tokens": count_tokens(prompt) + MAX_REPLY_TOKENS})
    reply = await call_model(prompt)
    await ticket.settle_async({"tokens": reply.total_tokens})
    return reply


async def main() -> None:
    start = time.monotonic()
    replies = await asyncio.gather(*(ask(f"Summarise chapter {number} in one line.") for number in range(40)))
    tokens = sum(reply.total_tokens for reply in replies)
    print(f"{len(replies)} replies and {tokens} tokens in {time.monotonic() - start:.1f} s")


if __name__ == "__main__":
    asyncio.run(main())
