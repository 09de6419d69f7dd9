"""What every endpoint under /v1 does: admit the caller, limit the body, report errors, and write the audit line.

These are plain ASGI apps. They sit on every request, and a framework's request and response objects would double
the cost of a relay.
"""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.types import Receive, Scope, Send

from gistline.adapters.dialects.base import WireDialect
from gistline.adapters.dialects.chat import CHAT
from gistline.adapters.dialects.messages import MESSAGES
from gistline.adapters.json_body import encode
from gistline.policies.upstream import ProxyError
from gistline.proxy.access import Caller
from gistline.proxy.audit import CLIENT_LEFT, Entry
from gistline.proxy.gateway import Gateway
from gistline.proxy.traffic import Traffic

log = logging.getLogger("gistline")
JSON_HEADERS = [(b"content-type", b"application/json")]
_RETRY_SOON, _PASSING = [(b"retry-after", b"1")], ("overloaded", "queue_full")


class ClientLeft(Exception):
    pass


class Connection:
    """One client request and its response."""

    def __init__(self, scope: Scope, receive: Receive, send: Send, entry: Entry, traffic: Traffic) -> None:
        self._traffic = traffic
        self.scope, self._receive, self._send, self.entry = scope, receive, send, entry
        self.headers = {name.decode("latin-1"): value.decode(errors="replace") for name, value in scope["headers"]}
        if betas := [value for name, value in scope["headers"] if name == b"anthropic-beta"][:-1]:
            self.headers["anthropic-beta"] += "," + b",".join(betas).decode(errors="replace")
        self.route_name: str | None = scope["path_params"].get("route")
        self.query: str = scope["query_string"].decode("latin-1")
        self.started = False
        self.is_anthropic_client = "anthropic-version" in self.headers

    async def chunks(self) -> AsyncIterator[bytes]:
        while True:
            message = await self._receive()
            if message["type"] == "http.disconnect":
                raise ClientLeft
            yield message.get("body", b"")
            if not message.get("more_body"):
                return

    async def body(self) -> bytes:
        if self.headers.get("content-encoding", "identity") != "identity":
            raise ProxyError(415, "unsupported_encoding", "Send the request body without compression.")
        limits, chunks, size = self._traffic.limits, [], 0
        self._check_size(int(self.headers.get("content-length") or 0))
        try:
            async with asyncio.timeout(limits.body_seconds):
                async for chunk in self.chunks():
                    self._check_size(size := size + len(chunk))
                    self._traffic.hold(len(chunk))
                    chunks.append(chunk)
        except TimeoutError:
            raise ProxyError(408, "body_too_slow", f"The request body took over {limits.body_seconds:g} s.") from None
        self.entry.size = size
        return b"".join(chunks)

    def _check_size(self, size: int) -> None:
        if size > (megabytes := self._traffic.limits.body_megabytes) * 2**20:
            raise ProxyError(413, "body_too_large", f"The request body is over the limit of {megabytes:g} MB.")

    @asynccontextmanager
    async def while_connected(self) -> AsyncIterator[None]:
        """Cancels the block, and so any upstream call in it, when the client leaves. The body must have been read."""

        async def watch() -> None:
            while (await self._receive())["type"] != "http.disconnect":
                pass
            deadline.reschedule(0)

        try:
            async with asyncio.timeout(None) as deadline:
                watcher = asyncio.create_task(watch())
                try:
                    yield
                finally:
                    watcher.cancel()
        except TimeoutError:
            raise ClientLeft from None

    async def start(self, status: int, headers: list[tuple[bytes, bytes]]) -> None:
        self.started, self.entry.status = True, status
        theirs = [header for header in headers if not header[0].startswith(b"x-gistline-")]
        await self._send({"type": "http.response.start", "status": status, "headers": theirs + self._own_headers()})

    async def write(self, body: bytes, more: bool = True) -> None:
        await self._send({"type": "http.response.body", "body": body, "more_body": more})

    async def respond(self, status: int, headers: list[tuple[bytes, bytes]], body: bytes) -> None:
        await self.start(status, [*headers, (b"content-length", b"%d" % len(body))])
        await self.write(body, more=False)

    def _own_headers(self) -> list[tuple[bytes, bytes]]:
        entry = self.entry
        values = {"request-id": entry.request_id, "route": entry.route, "policy": entry.policy, "arm": entry.arm}
        if entry.request:
            actions = Counter(decision.action for decision in entry.request.journal.decisions)
            values["actions"] = ", ".join(f"{action}={count}" for action, count in actions.items()) or "none"
        return [(f"x-gistline-{name}".encode(), value.encode()) for name, value in values.items() if value]


class Endpoint(ABC):
    is_audited = True

    def __init__(self, gateway: Gateway, name: str, dialect: WireDialect = CHAT) -> None:
        self.gateway, self.name, self.dialect = gateway, name, dialect

    @abstractmethod
    async def handle(self, connection: Connection, caller: Caller) -> None: ...

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        entry = Entry(self.name)
        connection = Connection(scope, receive, send, entry, self.gateway.traffic)
        try:
            caller = self.gateway.access.admit(connection.headers)
            entry.credential = caller.credential
            with self.gateway.traffic.admitted():
                await self.handle(connection, caller)
        except ClientLeft:
            entry.status, entry.error = CLIENT_LEFT, "client_left"
        except ProxyError as error:
            await self._report(connection, error)
        except Exception:
            log.exception("Request %s failed", entry.request_id)
            await self._report(connection, ProxyError(500, "internal_error", "gistline failed; its log has the cause."))
        finally:
            if self.is_audited:
                await self.gateway.audit.write(entry)
            if entry.request:
                entry.request.release()

    async def _report(self, connection: Connection, error: ProxyError) -> None:
        if connection.started:
            await self.break_off(connection, error)
        else:
            dialect = MESSAGES if connection.is_anthropic_client else self.dialect
            await connection.respond(
                error.status, JSON_HEADERS + _RETRY_SOON * (error.code in _PASSING), encode(dialect.error_body(error))
            )
        connection.entry.status, connection.entry.error = error.status, error.code

    async def break_off(self, connection: Connection, error: ProxyError) -> None:
        """The status has left, so the error can only be an event."""
        await connection.write(self.dialect.error_frame(error).raw, more=False)
