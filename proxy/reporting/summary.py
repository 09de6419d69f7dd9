"""Adds up records, in memory that does not grow with their number."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from copy import deepcopy
from datetime import UTC, datetime
from itertools import islice

from gistline.policies.conversation import Json
from gistline.proxy.reporting.conversations import Conversation, Findings
from gistline.proxy.reporting.figures import BOOKS, Book, Names, Tally, postings, share
from gistline.proxy.reporting.records import Record

OPEN_CONVERSATIONS = 10_000
"""One that returns after this many others have spoken is counted anew."""
_MOST_RESULTS, _MOST_MODELS = 5000, 200
_DOING_NOTHING = frozenset({"not_asked", "wait", "sent_unedited", "not_saved", "writer_failed"})
OnClose = Callable[[Book, Conversation], object]


class Ledger:
    """One book's sums."""

    def __init__(self, book: Book, top: int, on_close: OnClose | None) -> None:
        self._book, self._top, self._on_close = book, top, on_close
        self._cells: defaultdict[tuple[float, str | None, str | None], Tally] = defaultdict(Tally)
        self._models, self._findings = Names(_MOST_MODELS), Findings(top)
        self._events: defaultdict[tuple[str, str], int] = defaultdict(int)
        self.open: OrderedDict[tuple[str, str | None, str], Conversation] = OrderedDict()

    def add(self, record: Record) -> None:
        time, route = record.time, record.route
        hour = time.timestamp() // 3600
        cell = self._cells.get((hour, route, record.model))
        if cell is None:
            cell = self._cells[hour, route, self._models.bounded(record.model)]
        has_succeeded = cell.add(record)
        if record.conversation_id is None:
            return
        key = record.conversation_id, route, record.arm
        if (conversation := self.open.get(key)) is None:
            conversation = self.open[key] = Conversation(key[0], route or "", key[2], record.model or "", time, time)
            if len(self.open) > OPEN_CONVERSATIONS:
                self._close_oldest()
        else:
            self.open.move_to_end(key)
            if time > conversation.last:
                conversation.last = time
            elif time < conversation.first:
                conversation.first = time
        conversation.tally.add(record)
        if not has_succeeded:
            return
        if record.turn == 1:
            conversation.runs += 1
        kept, changed = conversation.kept, conversation.changed
        if len(kept) + len(changed) > _MOST_RESULTS + 2 * len(record.decisions):  # many runs under one id
            self._findings.add_results(conversation)
            kept, changed, conversation.recalled = {}, {}, ()
            conversation.kept, conversation.changed = kept, changed
        for decision in record.decisions:
            if not decision.result:
                self._events[decision.action, decision.reason] += 1
                if decision.ids:
                    asked = (name.partition(".")[0] for name in decision.ids)
                    conversation.recalled = tuple({*conversation.recalled, *(id for id in asked if id in changed)})
            elif decision.action == "kept":
                kept[decision.result] = decision
            elif decision.action != "compacted" or decision.result not in changed:
                changed[decision.result] = decision

    def close(self) -> None:
        while self.open:
            self._close_oldest()

    def _close_oldest(self) -> None:
        _, conversation = self.open.popitem(last=False)
        self._findings.add(conversation)
        if self._on_close:
            self._on_close(self._book, conversation)

    def recent(self, count: int) -> list[Conversation]:
        return list(islice(reversed(self.open.values()), count))

    def by_time(self, hours: int) -> list[Json]:
        form = "%Y-%m-%d" if hours == 24 else "%Y-%m-%dT%H:00Z"
        rows = self._rows(lambda hour, *_: f"{datetime.fromtimestamp(hour // hours * hours * 3600, UTC):{form}}")
        return sorted(rows, key=lambda row: row["name"])

    def _rows(self, name: Callable[[float, str | None, str | None], str | None]) -> list[Json]:
        groups: defaultdict[str, Tally] = defaultdict(Tally)
        for key, cell in self._cells.items():
            groups[name(*key) or ""].merge(cell)
        ranked = sorted(groups.items(), key=lambda group: (-group[1].input_tokens_original, group[0]))
        return [{"name": name, **tally.figures(self._book)} for name, tally in ranked]

    def report(self) -> Json:
        book, findings = self._book, deepcopy(self._findings)
        for conversation in self.open.values():
            findings.add(conversation)
        total = Tally()
        for cell in self._cells.values():
            total.merge(cell)
        report: Json = {
            "totals": total.figures(book) | {"conversations": findings.conversations},
            "by_route": self._rows(lambda hour, route, model: route),
            "by_model": self._rows(lambda hour, route, model: model),
            "by_day": self.by_time(24),
        }
        if book == "spend":
            return report
        report["totals"]["conversations_with_loss"] = findings.conversations_with_loss
        report |= findings.largest(book)
        report |= {"reasons": self._reasons(findings), "tools_left_alone": findings.tools_left_alone()}
        if book == "real":  # an estimate has stand-ins for conclusions, and foresees no recall
            report |= {"results": findings.results(), "conclusions": self._conclusions()}
            report["control"] = findings.comparisons()
        return report

    def _conclusions(self) -> Json:
        outcomes = Counter({why: count for (action, why), count in self._events.items() if action == "conclusion"})
        due, usable = outcomes.total(), outcomes["usable"]
        return {"due": due, "usable": usable, "usable_rate": share(usable, due), "outcomes": dict(outcomes)}

    def _reasons(self, findings: Findings) -> list[Json]:
        counts = Counter({(*event, "requests"): n for event, n in self._events.items() if event[0] in _DOING_NOTHING})
        counts.update({("kept", reason, "results"): n for reason, n in findings.reasons_kept.items()})
        return [
            {"action": action, "reason": reason, "count": count, "unit": unit}
            for (action, reason, unit), count in counts.most_common(self._top)
        ]


class Summary:
    def __init__(self, top: int = 10, on_close: OnClose | None = None) -> None:
        self.ledgers = {book: Ledger(book, top, on_close) for book in BOOKS}

    def add(self, records: Iterable[Record]) -> None:
        ledgers = self.ledgers
        for record in records:
            for book, posted in postings(record):
                ledgers[book].add(posted)

    def close(self) -> None:
        for ledger in self.ledgers.values():
            ledger.close()

    def report(self) -> Json:
        return {book: ledger.report() for book, ledger in self.ledgers.items()}
