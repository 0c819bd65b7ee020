"""The exceptions."""

from rlimit._rlimit import Decision


class Error(Exception):
    """The base of RateLimited and StoreError."""

    __module__ = "rlimit"


class StoreError(Error):
    """The store is full, closed or out of reach, or did not answer in time."""

    __module__ = "rlimit"


class RateLimited(Error):
    """A wait cannot be admitted in time. `decision` is the refusal."""

    __module__ = "rlimit"

    def __init__(self, decision: Decision) -> None:
        super().__init__(decision)
        self.decision = decision

    def __str__(self) -> str:
        limit, retry_after = self.decision.limit, self.decision.retry_after
        if retry_after == float("inf"):
            return f'the cost can never fit in "{limit}"'
        return f'rate limited by "{limit}"; retry after {retry_after:.9g} s'
