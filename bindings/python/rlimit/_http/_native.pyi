from collections.abc import Awaitable, Iterable, Mapping, Sequence
from typing import Any, final

from rlimit import Decision, Limiter
from rlimit._http.channels import Message, Scope, Send
from rlimit._http.limiter import Charge

__all__ = [
    "Addresses",
    "SendWithHeaders",
    "decision_headers",
    "default_wait",
    "escape_key",
    "has_hung_up",
    "headers_to_set",
    "joint_limits",
    "problem",
    "with_asgi_headers",
    "with_wsgi_headers",
]

@final
class Addresses:
    def __new__(cls, trusted_proxies: Sequence[str], address_header: str = ...) -> Addresses: ...
    def of_scope(self, scope: Mapping[str, Any]) -> str: ...
    def of_environ(self, environ: Mapping[str, Any]) -> str: ...

@final
class SendWithHeaders:
    def __new__(cls, charges: list[Charge], send: Send, scope: Scope) -> SendWithHeaders: ...
    def __call__(self, message: Message, /) -> Awaitable[None]: ...

def escape_key(key: str | bytes) -> str | bytes: ...
def default_wait(limiter: Limiter) -> float: ...
def joint_limits(outer: Limiter, inner: Limiter) -> str | None: ...
def has_hung_up(fd: int) -> bool: ...
def decision_headers(decision: Decision) -> list[tuple[str, str]]: ...
def problem(status: int, decision: Decision | None) -> tuple[str, str, int | None, str]: ...
def with_asgi_headers(
    charges: list[Charge], status: int, headers: Iterable[tuple[bytes, bytes]]
) -> list[tuple[bytes, bytes]]: ...
def with_wsgi_headers(
    charges: list[Charge], status: str, headers: Iterable[tuple[str, str]]
) -> list[tuple[str, str]]: ...
def headers_to_set(
    charges: list[Charge], status: int, headers: Iterable[tuple[str, str]]
) -> list[tuple[str, str]]: ...
