"""The one definition of each figure. The report, the dashboard, the metrics and the console all count with `Tally`."""

from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from gistline.policies.conversation import Json
from gistline.proxy.reporting.records import Record

Book = Literal["real", "estimate", "spend"]
"""What happened, what shadow mode foresees, and what ThinkQE cost. No figure adds two books together."""
BOOKS: tuple[Book, ...] = ("real", "estimate", "spend")
SAVINGS = ("tokens_saved", "share_saved", "cost_saved", "share_of_cost_saved", "requests_with_loss", "tokens_lost")
OTHER = "(other)"


def postings(record: Record) -> tuple[tuple[Book, Record], ...]:
    if record.policy == "thinkqe":
        return (("spend", record),)
    if (estimate := record.estimate) is None:
        return (("real", record),)
    foreseen = replace(
        record,
        input_tokens_sent=estimate.input_tokens_sent,
        input_tokens_cleared=0,
        output_tokens_added=estimate.output_tokens_added,
        cost_original=estimate.cost_original,
        cost_actual=estimate.cost_actual,
        decisions=estimate.decisions,
    )
    return ("real", record), ("estimate", foreseen)


def share(part: float, whole: float) -> float | None:
    return part / whole if whole else None


@dataclass(slots=True)
class Tally:
    requests: int = 0
    failed_requests: int = 0
    unpriced_requests: int = 0
    requests_with_loss: int = 0
    input_tokens_original: int = 0
    input_tokens_sent: int = 0
    input_tokens_cleared: int = 0
    output_tokens_added: int = 0
    tokens_lost: int = 0
    cost_original: float = 0.0
    cost_actual: float = 0.0
    cost_of_failed: float = 0.0

    def add(self, record: Record) -> bool:
        """False for a failed request, which saves nothing."""
        self.requests += 1
        if record.status >= 400 or record.error:
            self.failed_requests += 1
            self.cost_of_failed += record.cost_actual or 0
            return False
        original, sent, cleared = record.input_tokens_original, record.input_tokens_sent, record.input_tokens_cleared
        self.input_tokens_original += original
        self.input_tokens_sent += sent
        self.input_tokens_cleared += cleared
        self.output_tokens_added += record.output_tokens_added
        if sent - cleared > original:
            self.requests_with_loss += 1
            self.tokens_lost += sent - cleared - original
        if record.cost_original is not None and record.cost_actual is not None:
            self.cost_original += record.cost_original
            self.cost_actual += record.cost_actual
        elif sent:
            self.unpriced_requests += 1
        return True

    def merge(self, other: "Tally") -> None:
        for name in self.__slots__:
            setattr(self, name, getattr(self, name) + getattr(other, name))

    @property
    def input_tokens_read(self) -> int:
        return self.input_tokens_sent - self.input_tokens_cleared

    @property
    def tokens_saved(self) -> int:
        return self.input_tokens_original - self.input_tokens_sent + self.input_tokens_cleared

    @property
    def bill(self) -> float:
        return self.cost_actual + self.cost_of_failed

    def figures(self, book: Book = "real") -> Json:
        """Money is null where no request had a price, and spend has no savings."""
        figures: Json = {name: getattr(self, name) for name in self.__slots__}
        figures |= {
            "input_tokens_read": self.input_tokens_read,
            "tokens_saved": self.tokens_saved,
            "share_saved": share(self.tokens_saved, self.input_tokens_original),
            "cost_saved": self.cost_original - self.cost_actual,
            "share_of_cost_saved": share(self.cost_original - self.cost_actual, self.cost_original),
        }
        if self.unpriced_requests and not (self.cost_original or self.cost_actual):
            figures |= dict.fromkeys(("cost_original", "cost_actual", "cost_saved"))
        return figures | dict.fromkeys(SAVINGS) if book == "spend" else figures


def figures_of(record: Record) -> dict[Book, Json]:
    figures = {}
    for book, posted in postings(record):
        tally = Tally()
        tally.add(posted)
        figures[book] = tally.figures(book)
    return figures


class Names:
    """Clients choose model and tool names, so only the first few get a row of their own."""

    def __init__(self, most: int) -> None:
        self._most, self._known = most, set[str]()

    def bounded(self, name: str | None, may_add: bool = True) -> str:
        name = (name or "")[:100]
        if may_add and len(self._known) < self._most:
            self._known.add(name)
        return name if name in self._known or not name else OTHER
