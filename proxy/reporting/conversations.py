"""Figures that count each conversation or each result once, though every turn's record repeats the old results."""

import heapq
import json
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from math import sqrt

from gistline.policies.conversation import Json
from gistline.proxy.reporting.figures import Book, Names, Tally, share
from gistline.proxy.reporting.records import Decision

_HIDING = frozenset({"folded", "cleared", "evicted"})
_NOT_RECOGNISED = frozenset({"not_retrieval", "not_prose"})
_MOST_TOOLS = 1000


@dataclass(slots=True)
class Conversation:
    id: str
    route: str
    arm: str
    model: str
    first: datetime
    last: datetime
    tally: Tally = field(default_factory=Tally)
    kept: dict[str, Decision] = field(default_factory=dict)
    changed: dict[str, Decision] = field(default_factory=dict)
    """The latest decision on each result, by its id. One policy may keep what another changes."""
    recalled: tuple[str, ...] = ()
    runs: int = 0
    """Runs that open alike share an id."""

    def row(self, book: Book) -> Json:
        about = {"name": self.id, "route": self.route, "model": self.model, "arm": self.arm}
        return about | {"first": self.first.isoformat(), "last": self.last.isoformat()} | self.tally.figures(book)


@dataclass(slots=True)
class _Mean:
    count: int = 0
    total: float = 0
    squares: float = 0

    def add(self, value: float) -> None:
        self.count += 1
        self.total += value
        self.squares += value * value

    def figures(self) -> Json:
        """`margin` is half the 95% interval, by the normal approximation."""
        count, margin = self.count, None
        if count > 1:
            margin = 1.96 * sqrt(max(0, self.squares - self.total**2 / count) / (count - 1) / count)
        return {"mean": share(self.total, count), "margin": margin}


class Findings:
    def __init__(self, top: int) -> None:
        self._top, self._tool_names = top, Names(_MOST_TOOLS)
        self.conversations = self.conversations_with_loss = self._recalled = 0
        self._fates: Counter[str] = Counter()
        self.reasons_kept: Counter[str] = Counter()
        self._tools: defaultdict[tuple[str, str, str], list[int]] = defaultdict(lambda: [0, 0])
        self._arms: defaultdict[tuple[str, str], tuple[_Mean, _Mean]] = defaultdict(lambda: (_Mean(), _Mean()))
        self._savings: list[tuple[int, int, Conversation]] = []
        self._losses: list[tuple[int, int, Conversation]] = []

    def add(self, conversation: Conversation) -> None:
        tally = conversation.tally
        self.add_results(conversation)
        self.conversations += 1
        if saved := tally.tokens_saved:
            self.conversations_with_loss += saved < 0
            heap = self._savings if saved > 0 else self._losses
            push = heapq.heappush if len(heap) < self._top else heapq.heappushpop
            push(heap, (abs(saved), self.conversations, conversation))
        steps, bill = self._arms[conversation.route, conversation.arm]
        runs = conversation.runs or 1
        steps.add((tally.requests - tally.failed_requests) / runs)
        if not tally.unpriced_requests:
            bill.add(tally.bill / runs)

    def add_results(self, conversation: Conversation) -> None:
        changed = conversation.changed
        for decision in changed.values():
            self._fates[decision.action] += 1
        for result in set(conversation.recalled):
            self._recalled += result in changed and changed[result].action in _HIDING
        for result, decision in conversation.kept.items():
            if result not in changed:
                self.reasons_kept[decision.reason] += 1
                if decision.reason in _NOT_RECOGNISED:
                    counts = self._tools[conversation.route, self._tool_names.bounded(decision.tool), decision.reason]
                    counts[0] += 1
                    counts[1] += decision.tokens

    def results(self) -> Json:
        hidden = sum(self._fates[action] for action in _HIDING)
        fates = {**dict(sorted(self._fates.items())), "kept": self.reasons_kept.total()}
        return {
            "fates": fates,
            "hidden": hidden,
            "recalled": self._recalled,
            "recall_rate": share(self._recalled, hidden),
        }

    def largest(self, book: Book) -> Json:
        heaps = {"largest_savings": self._savings, "largest_losses": self._losses}
        return {name: [item[2].row(book) for item in sorted(heap, reverse=True)] for name, heap in heaps.items()}

    def tools_left_alone(self) -> list[Json]:
        largest = heapq.nlargest(self._top, self._tools.items(), key=lambda item: item[1][1])
        return [
            {"route": route, "tool": tool, "reason": why, "results": count, "tokens": tokens, "yaml": _including(tool)}
            for (route, tool, why), (count, tokens) in largest
        ]

    def comparisons(self) -> list[Json]:
        """For each route that has a control group."""
        routes = {route for route, arm in self._arms if arm == "control"}
        return [
            {"route": route, "arm": arm, "conversations": steps.count, "steps": steps.figures(), "bill": bill.figures()}
            for (route, arm), (steps, bill) in sorted(self._arms.items())
            if route in routes and arm in ("live", "control")
        ]


def _including(tool: str) -> str:
    """The option takes globs, and a config file expands `${…}`."""
    return "include_tools: " + json.dumps(re.sub(r"[*?[$]", r"[\g<0>]", tool).split())
