"""The audit record of one client request."""

import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from secrets import token_hex

from msgspec import to_builtins

from gistline.adapters import tokens
from gistline.policies.conversation import Json
from gistline.policies.steps import digest
from gistline.policies.upstream import Decision, Request
from gistline.proxy.accounting import Account, account_for

FORMAT_VERSION = 1
CLIENT_LEFT = 499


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
    arm: str = "live"
    estimate: Json | None = None
    replied: float | None = None
    """When the reply had left, if more work followed."""


def audit_record(entry: Entry, elapsed: float, bodies: bool) -> Json:
    request = entry.request
    record: Json = {
        "version": FORMAT_VERSION,
        "time": datetime.fromtimestamp(entry.started, UTC).isoformat(timespec="milliseconds"),
        "request_id": entry.request_id,
        "conversation_id": conversation_id(request) if request else None,
        "turn": len(request.conversation.steps) if request else None,
        "endpoint": entry.endpoint,
        "route": entry.route,
        "policy": entry.policy,
        "arm": entry.arm,
        "model": entry.model,
        "status": entry.status,
        "error": entry.error,
        "duration_ms": round((entry.replied - entry.started if entry.replied else elapsed) * 1000, 1),
        "tokenizer": tokens.TOKENIZER,
        **to_builtins(account_for(request) if request else Account()),
        "upstream_calls": len(request.journal.calls) if request else 0,
        "decisions": describe_decisions(request) if request else [],
    }
    if entry.estimate:
        record["estimate"] = entry.estimate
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


def conversation_id(request: Request) -> str:
    """Named by its opening messages, which are all that its first request shares with its later ones."""
    return digest(b"conversation", request.memory.credential, request.conversation.steps[0].history).hex()[:16]
