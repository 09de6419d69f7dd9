"""Turns attention rows into a score for each chunk.

Rows are indexed by head, position and token. The positions are the last token of the chunks, the last token before
the query, and then each token of the query.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float32]
Spans = Sequence[tuple[int, int]]
_TINY = 1e-12


def over_chunks(rows: Array, spans: Spans) -> Array:
    """Each row as shares of what it gives to the chunks."""
    total = sum(rows[..., start:end].sum(-1, keepdims=True) for start, end in spans)
    return np.asarray(rows / np.maximum(total, _TINY), np.float32)


def entropy(rows: Array, spans: Spans) -> Array:
    """The paper's statistic, by head and chunk: how evenly the attention that the query adds covers the chunk."""
    residual = np.maximum(over_chunks(rows[:, -1], spans) - over_chunks(rows[:, 0], spans), 0)
    scores = np.zeros((len(rows), len(spans)), np.float32)
    for chunk, (start, end) in enumerate(spans):
        if end - start > 1:
            shares = over_chunks(residual[:, start:end], [(0, end - start)])
            scores[:, chunk] = -(shares * np.log(shares + _TINY)).sum(-1) / np.log(end - start)
    return scores


def mass(rows: Array, spans: Spans) -> Array:
    """By head and chunk: the attention that the query's tokens add. Long chunks gather more by chance."""
    residual = np.maximum(rows[:, 2:] - rows[:, 1:2], 0).mean(1)
    return np.stack([residual[:, start:end].sum(-1) / max(1, end - start) ** 0.5 for start, end in spans], -1)


def standardised(scores: Sequence[float] | Array) -> Array:
    """So that scores of different kinds can be added, and those of different batches averaged."""
    values = np.asarray(scores, np.float32)
    return np.asarray((values - values.mean()) / max(float(values.std()), _TINY), np.float32)


def chunk_scores(statistic: str, rows: Array, spans: Spans, bm25: Sequence[float]) -> list[float]:
    if statistic == "entropy":
        scores = entropy(rows, spans).mean(0)
    else:
        scores = standardised(np.log(mass(rows, spans).mean(0) + 1e-7))
    if statistic == "mass+bm25":
        scores = scores + standardised(bm25)
    return [float(score) for score in scores]


def auroc(scores: Sequence[float] | Array, is_gold: Sequence[bool]) -> Array:
    """The chance that a gold chunk outranks another, along the last axis."""
    values, gold = np.asarray(scores), np.asarray(is_gold)
    return np.asarray((np.sign(values[..., gold, None] - values[..., None, ~gold]).mean((-1, -2)) + 1) / 2, np.float32)
