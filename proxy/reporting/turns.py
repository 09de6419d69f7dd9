"""One conversation, turn by turn, for `gistline inspect` and the dashboard."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from gistline.policies.conversation import Json
from gistline.proxy.reporting.figures import figures_of
from gistline.proxy.reporting.logs import blocks_of, readable
from gistline.proxy.reporting.records import DECODER, UNREADABLE, Decision, Record


class _Decision(Decision, omit_defaults=True):
    policy: str = ""
    tokens_sent: int | None = None
    left_out: tuple[int, ...] = ()
    admitted_late: tuple[str, ...] = ()
    scores: dict[str, float | None] = {}  # noqa: RUF012


class _Details(msgspec.Struct):
    request_id: str = ""
    decisions: tuple[_Decision, ...] = ()
    estimate: "_Details | None" = None


_DETAILS = msgspec.json.Decoder(_Details, strict=False)


def lines_with(text: str, logs: Iterable[Path], since: datetime | None = None) -> Iterator[tuple[Record, bytes]]:
    """Searching the bytes is many times faster than decoding them."""
    wanted = text.encode(errors="replace")
    for log in logs:
        for block in blocks_of(log, since):
            if wanted in block:
                lines = (readable(line) for line in block.splitlines() if wanted in line)
                yield from ((DECODER.decode(line), line) for line in lines if line)


def details_of(line: bytes) -> _Details:
    try:
        return _DETAILS.decode(line)
    except UNREADABLE:
        return _Details()


def describe_turns(lines: Iterable[tuple[Record, bytes]]) -> list[Json]:
    """A turn lists only the decisions that no earlier one on its route and arm held. It has no prompt text."""
    turns: list[Json] = []
    seen: defaultdict[tuple[str | None, str], set[tuple[str, str, str]]] = defaultdict(set)
    for record, details in sorted(((record, details_of(line)) for record, line in lines), key=lambda x: x[0].time):
        decisions, figures = (details.estimate or details).decisions, figures_of(record)
        before = seen[record.route, record.arm]
        news = [d for d in decisions if not d.result or d.scores or (d.result, d.action, d.reason) not in before]
        before |= {(d.result, d.action, d.reason) for d in decisions}
        turns.append(
            {name: getattr(record, name) for name in ("turn", "route", "model", "arm", "status", "error")}
            | {"time": record.time.astimezone(UTC).isoformat(), "request_id": details.request_id}
            | {"book": (book := list(figures)[-1]), **figures[book], "decisions": msgspec.to_builtins(news)}
        )
    return turns
