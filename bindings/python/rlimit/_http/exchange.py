"""The two channels of one ASGI request, as the middleware and the FastAPI helper both use them."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from rlimit import Decision
from rlimit._http._native import stamp_asgi
from rlimit._http.refusal import ClientLeft, Stopped
from rlimit._http.waiting import Turn, unless_gone

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]

_STARTS = frozenset({"http.response.start", "websocket.accept", "websocket.http.response.start"})
# A disconnect comes after the body, so seeing it means holding the body. Past this much, reading stops.
_MOST_HELD_BYTES = 1 << 20
_MOST_HELD_MESSAGES = 1000


class Exchange:
    """Stamps decisions on the response, and hands on whatever was received during a wait."""

    __slots__ = ("_held", "_receive", "_send", "decisions")

    def __init__(self, receive: Receive, send: Send) -> None:
        self._receive = receive
        self._send = send
        self._held: list[Message] = []
        self.decisions: list[Decision] = []

    async def receive(self) -> Message:
        return self._held.pop(0) if self._held else await self._receive()

    def send(self, message: Message) -> Awaitable[None]:
        if message["type"] in _STARTS:
            # A copy, since an application may send the same message to every client.
            message = {**message}
            for decision in self.decisions:
                message["headers"] = stamp_asgi(
                    decision, message.get("status", 101), message.get("headers") or ()
                )
        return self._send(message)

    def queue(self, turn: Turn) -> Awaitable[Decision]:
        """Waits for the turn, or raises `ClientLeft`."""
        return unless_gone(turn, self._disconnect)

    async def answer(self, scope: Scope, stopped: Stopped) -> None:
        """Answers in the application's place."""
        if stopped.decision is not None:
            self.decisions.append(stopped.decision)
        if isinstance(stopped, ClientLeft):
            return
        send = self.send
        if scope["type"] == "websocket":
            if "websocket.http.response" not in (scope.get("extensions") or ()):
                # All that such a server can do is refuse the handshake with a 403.
                await send({"type": "websocket.close", "code": 1013})
                return
            send = self._deny_handshake
        if stopped.response is not None:
            await stopped.response(scope, self.receive, send)
            return
        headers, body = stopped.render()
        encoded = [(name.lower().encode(), value.encode()) for name, value in headers]
        await send({"type": "http.response.start", "status": stopped.status, "headers": encoded})
        await send({"type": "http.response.body", "body": body})

    def _deny_handshake(self, message: Message) -> Awaitable[None]:
        return self.send({**message, "type": "websocket." + message["type"].removeprefix("websocket.")})

    async def _disconnect(self) -> None:
        held_bytes = sum(len(message.get("body", b"")) for message in self._held)
        while held_bytes < _MOST_HELD_BYTES and len(self._held) < _MOST_HELD_MESSAGES:
            message = await self._receive()
            self._held.append(message)
            if message["type"].endswith(".disconnect"):
                return
            held_bytes += len(message.get("body", b""))
        await asyncio.Event().wait()
