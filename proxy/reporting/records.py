"""The fields of an audit line that figures need. The decoder skips the rest."""

from datetime import datetime
from typing import Annotated

import msgspec


class Decision(msgspec.Struct, gc=False):
    action: str
    reason: str = ""
    result: str = ""
    tool: str = ""
    tokens: int = 0
    ids: tuple[str, ...] = ()


class Estimate(msgspec.Struct, gc=False):
    input_tokens_sent: int
    output_tokens_added: int = 0
    cost_original: float | None = None
    cost_actual: float | None = None
    decisions: tuple[Decision, ...] = ()


class Record(msgspec.Struct, gc=False):
    time: Annotated[datetime, msgspec.Meta(tz=True)]
    status: int
    input_tokens_original: int
    input_tokens_sent: int
    conversation_id: str | None = None
    turn: int | None = None
    route: str | None = None
    policy: str | None = None
    arm: str = "live"
    model: str | None = None
    error: str | None = None
    duration_ms: float = 0
    input_tokens_cleared: int = 0
    output_tokens_added: int = 0
    cost_original: float | None = None
    cost_actual: float | None = None
    decisions: tuple[Decision, ...] = ()
    estimate: Estimate | None = None


DECODER = msgspec.json.Decoder(Record, strict=False)
UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
