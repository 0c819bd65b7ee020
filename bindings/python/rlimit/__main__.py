"""The `rlimit` command."""

import signal
import sys

from rlimit._rlimit import run_command


def main() -> int:
    # Python's handler only sets a flag, which the command never looks at.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return run_command(["rlimit", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
