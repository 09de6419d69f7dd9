"""A line on standard error for each request."""

import sys

from gistline.proxy.audit_config import AuditConfig
from gistline.proxy.gateway import Gateway
from gistline.proxy.reporting.figures import Tally, postings, share
from gistline.proxy.reporting.logs import STANDARD_STREAM
from gistline.proxy.reporting.records import Record
from gistline.proxy.terminal import dollars, percent, printable


def reserve_standard_output(config: AuditConfig) -> None:
    if config.path == STANDARD_STREAM:
        sys.stdout = sys.stderr


def attach_console(gateway: Gateway) -> None:
    reserve_standard_output(gateway.config.audit)
    if gateway.config.audit.console:
        gateway.audit.observers.append(_print_line)


def _print_line(record: Record) -> None:
    sys.stderr.write(describe(record) + "\n")


def describe(record: Record) -> str:
    (book, posted), tally = postings(record)[-1], Tally()
    parts = [f"{record.time.astimezone():%H:%M:%S}", str(record.status), record.route, (record.model or "")[:100]]
    if record.conversation_id:
        parts.append(f"{record.conversation_id[:8]} turn {record.turn}")
    if not tally.add(posted):
        parts.append(record.error or "failed")
    elif book == "spend":
        parts.append(f"spent {tally.input_tokens_sent:,} tokens in, {tally.output_tokens_added:,} out")
    elif original := tally.input_tokens_original:
        saved = percent(share(tally.tokens_saved, original))
        label = "estimate: " if book == "estimate" else ""
        parts.append(f"{label}{original:,} -> {tally.input_tokens_read:,} tokens, saved {saved}")
    if record.cost_actual:
        parts.append(f"cost {dollars(record.cost_actual)}")
    return printable("  ".join([*filter(None, parts), f"{record.duration_ms / 1000:.2f} s"]))
