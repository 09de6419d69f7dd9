"""The audit log: one JSON line for each client request."""

import asyncio
import logging
import os
import time
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from secrets import token_hex

from gistline.adapters import tokens
from gistline.adapters.json_body import encode
from gistline.adapters.text_files import InputError
from gistline.policies.conversation import Json
from gistline.policies.steps import digest
from gistline.policies.upstream import Decision, Request
from gistline.proxy.accounting import Account, account_for
from gistline.proxy.config import AuditConfig

FORMAT_VERSION = 1
CLIENT_LEFT = 499
_LARGE_BODY = 2**18

log = logging.getLogger("gistline")


@dataclass(slots=True)
class Entry:
    """What is known of a client request so far."""

    endpoint: str
    request_id: str = field(default_factory=lambda: token_hex(12))
    started: float = field(default_factory=time.time)
    route: str | None = None
    policy: str | None = None
    model: str | None = None
    status: int = CLIENT_LEFT
    error: str | None = None
    credential: bytes = b""
    size: int = 0
    request: Request | None = None


class AuditLog:
    def __init__(self, config: AuditConfig) -> None:
        self._config = config
        try:
            config.path.parent.mkdir(parents=True, exist_ok=True)
            self._file = os.open(config.path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
            self._end_torn_line()
        except OSError as error:
            raise InputError(f"Cannot open the audit log {config.path}: {error.strerror}") from None

    async def write(self, entry: Entry) -> None:
        """Called once the reply has left, so counting tokens does not delay it."""
        elapsed = time.time() - entry.started
        try:
            if entry.size > _LARGE_BODY:
                line = await asyncio.to_thread(self._line, entry, elapsed)
            else:
                line = self._line(entry, elapsed)
            os.write(self._file, line)  # one append, so that workers' lines never interleave
        except OSError as error:
            log.error("Cannot write to the audit log %s: %s", self._config.path, error)

    def close(self) -> None:
        os.close(self._file)

    def _end_torn_line(self) -> None:
        if os.fstat(self._file).st_size:
            os.lseek(self._file, -1, os.SEEK_END)
            if os.read(self._file, 1) != b"\n":
                os.write(self._file, b"\n")

    def _line(self, entry: Entry, elapsed: float) -> bytes:
        return encode(audit_record(entry, elapsed, self._config.bodies)) + b"\n"


def audit_record(entry: Entry, elapsed: float, bodies: bool) -> Json:
    request = entry.request
    record: Json = {
        "version": FORMAT_VERSION,
        "time": datetime.fromtimestamp(entry.started, UTC).isoformat(timespec="milliseconds"),
        "request_id": entry.request_id,
        "conversation_id": _conversation_id(entry.credential, request) if request else None,
        "turn": len(request.conversation.steps) if request else None,
        "endpoint": entry.endpoint,
        "route": entry.route,
        "policy": entry.policy,
        "model": entry.model,
        "status": entry.status,
        "error": entry.error,
        "duration_ms": round(elapsed * 1000, 1),
        "tokenizer": tokens.TOKENIZER,
        **asdict(account_for(request) if request else Account()),
        "upstream_calls": len(request.journal.calls) if request else 0,
        "decisions": describe_decisions(request) if request else [],
    }
    if bodies and request:
        record["bodies"] = {"original": request.body, "sent": [call.body for call in request.journal.calls]}
    return record


def describe_decisions(request: Request) -> list[Json]:
    return [_describe(decision, request) for decision in request.journal.decisions]


def _describe(decision: Decision, request: Request) -> Json:
    described: Json = {"policy": decision.policy, "action": decision.action}
    if decision.reason:
        described["reason"] = decision.reason
    if result := decision.result:
        described.update(result=result.id, tool=result.call.name[:100], tokens=tokens.count(result.text))
        if (replacement := request.edits.results.get(result)) is not None:
            described["tokens_sent"] = tokens.count(replacement)
    return {**described, **decision.detail} if decision.detail else described


def _conversation_id(credential: bytes, request: Request) -> str:
    """Named by its opening messages, which are all that its first request shares with its later ones."""
    return digest(b"conversation", credential, request.conversation.steps[0].history).hex()[:16]
