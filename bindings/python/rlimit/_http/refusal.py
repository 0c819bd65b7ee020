"""Why a request does not reach the application, and what it is answered by default."""

from __future__ import annotations

import math
from typing import Any

from rlimit import Decision

PROBLEM_JSON = "application/problem+json"


class Stopped(Exception):
    """A request that goes no further.

    `response` is the answer of the user's hook, if it gave one. The other fields make the default answer, an
    RFC 9457 problem that holds no text from the request.
    """

    status: int
    title: str
    decision: Decision | None = None
    response: Any = None

    def members(self) -> str:
        """The problem's members after its title and status."""
        raise NotImplementedError

    def render(self) -> tuple[list[tuple[str, str]], bytes]:
        """The headers, apart from those of the decision, and the body."""
        body = f'{{"title":"{self.title}","status":{self.status},{self.members()}}}'.encode()
        return [("Content-Type", PROBLEM_JSON), ("Content-Length", str(len(body)))], body


class Refused(Stopped):
    """The limit does not admit the request."""

    status, title = 429, "Too Many Requests"
    decision: Decision

    def __init__(self, decision: Decision, response: Any) -> None:
        self.decision = decision
        self.response = response

    def members(self) -> str:
        if self.decision.retry_after == math.inf:
            return '"detail":"This request costs more than the rate limit ever allows."'
        wait = math.ceil(self.decision.retry_after)
        return f'"detail":"The rate limit is used up. Try again in {wait} s.","retry_after":{wait}'


class StoreDown(Stopped):
    """The store gave no answer. Its error is for the log, not for the client."""

    status, title = 503, "Service Unavailable"

    def members(self) -> str:
        return '"detail":"The rate limit cannot be checked. Try again in 1 s.","retry_after":1'

    def render(self) -> tuple[list[tuple[str, str]], bytes]:
        headers, body = super().render()
        return [*headers, ("Retry-After", "1")], body


class ClientLeft(Stopped):
    """The client hung up while it waited. Only access logs see the status, which is nginx's."""

    status, title = 499, "Client Closed Request"

    def members(self) -> str:
        return '"detail":"The connection was closed while the request waited for its turn."'
