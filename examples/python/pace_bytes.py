"""Copies a stream at an even 1 MB a second. A leaky bucket never bursts, even after a lull."""

import io
import time
from typing import BinaryIO

import rlimit

CHUNK_BYTES = 16 * 1024

bandwidth = rlimit.Limiter("1_000_000/second leaky_bucket")


def copy(source: BinaryIO, target: BinaryIO) -> None:
    while chunk := source.read(CHUNK_BYTES):
        bandwidth.wait(cost=len(chunk))
        target.write(chunk)


def main() -> None:
    target, start = io.BytesIO(), time.monotonic()
    copy(io.BytesIO(bytes(256 * 1024)), target)
    print(f"copied {target.tell():,} bytes in {time.monotonic() - start:.2f} s")


if __name__ == "__main__":
    main()
