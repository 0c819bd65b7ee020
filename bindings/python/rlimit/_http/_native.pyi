from collections.abc import Iterable, Mapping, Sequence
from typing import Any, final

from rlimit import Decision, Limiter

__all__ = [
    "Clients",
    "default_wait",
    "escape_key",
    "fields_to_set",
    "has_hung_up",
    "stamp_asgi",
    "stamp_wsgi",
]

@final
class Clients:
    def __new__(cls, trusted_proxies: Sequence[str]) -> Clients: ...
    def of_scope(self, scope: Mapping[str, Any]) -> str: ...
    def of_environ(self, environ: Mapping[str, Any]) -> str: ...

def escape_key(key: str | bytes) -> str | bytes: ...
def default_wait(limiter: Limiter) -> float: ...
def has_hung_up(fd: int) -> bool: ...
def stamp_asgi(
    decision: Decision, status: int, headers: Iterable[Iterable[bytes]]
) -> list[tuple[bytes, bytes]]: ...
def stamp_wsgi(
    decision: Decision, status: str, headers: Iterable[tuple[str, str]]
) -> list[tuple[str, str]]: ...
def fields_to_set(
    decision: Decision, status: int, headers: Iterable[tuple[str, str]]
) -> list[tuple[str, str]]: ...
