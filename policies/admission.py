"""QRAE's pool: which chunks are scored for a query, and which then reach the model."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import ceil
from statistics import pstdev

from gistline.policies.chunks import Chunk

_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W_\u3040-\u30ff\u3400-\u9fff]+")


def with_named_hits_raised(query: str, chunks: Sequence[Chunk], scores: Sequence[float]) -> list[float]:
    """A second hop does not match the query, but the first hop's page names it. Each gains a standard deviation."""

    def words(text: str) -> str:
        return f" {' '.join(_WORD.findall(text.casefold()))} "

    best = max(range(len(scores)), key=scores.__getitem__)
    namers, bonus, raised = f"{words(query)}|{words(chunks[best].text)}", pstdev(scores), list(scores)
    for position, chunk in enumerate(chunks):
        if (name := words(chunk.title.partition(" (")[0])).strip() and name in namers:
            raised[position] += bonus
    raised[best] = scores[best] + bonus  # it stays the best
    return raised


@dataclass(slots=True)
class Candidate:
    total: float = 0
    times_scored: int = 0
    admitted: bool = False

    @property
    def mean(self) -> float:
        return self.total / self.times_scored


class Pool:
    """Every distinct chunk of a conversation, by key, in the order of retrieval."""

    def __init__(self, ratio: float, published: bool) -> None:
        self._ratio, self._published = ratio, published
        self._chunks: dict[bytes, Candidate] = {}

    def add(self, keys: Iterable[bytes]) -> None:
        for key in keys:
            self._chunks.setdefault(key, Candidate())

    def waiting(self) -> list[bytes]:
        return [key for key, chunk in self._chunks.items() if not chunk.admitted]

    def batch(self, size: int, hits: Sequence[bytes] = ()) -> list[bytes]:
        """The least-scored chunks, or none if too few wait. The query's best hit must be among them to be admitted."""
        waiting, own = self.waiting(), set(() if self._published else hits)
        waiting.sort(key=lambda key: (key not in own, self._chunks[key].times_scored))
        return waiting[:size] if len(waiting) >= size else []

    def has_admitted(self, key: bytes) -> bool:
        return self._chunks[key].admitted

    def record(self, scores: Iterable[tuple[bytes, float]]) -> None:
        for key, score in scores:
            if chunk := self._chunks.get(key):
                chunk.total += score
                chunk.times_scored += 1

    def choose(self, size: int, scores: dict[bytes, float], hits: Sequence[bytes]) -> list[bytes]:
        """The chunks to admit for a query with those hits, once its batch's scores are recorded."""
        if not scores:
            return [] if self._published else self.waiting()
        # As published, chunks that the model already has take up places, which can hide a whole new search.
        rivals = list(self._chunks) if self._published else self.waiting()
        scored = [key for key in rivals if self._chunks[key].times_scored]
        chosen = sorted(scored, key=lambda key: -self._chunks[key].mean)[: ceil(self._ratio * size)]
        if not self._published:
            chosen.append(max([key for key in hits if key in scores] or scores, key=lambda key: scores[key]))
        return [key for key in dict.fromkeys(chosen) if not self._chunks[key].admitted]

    def admit(self, keys: Iterable[bytes]) -> None:
        for key in keys:
            if chunk := self._chunks.get(key):
                chunk.admitted = True
