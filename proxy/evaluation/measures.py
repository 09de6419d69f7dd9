"""What one run scored and cost, and how sure a difference is."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from gistline.policies.conversation import Json
from gistline.proxy.evaluation.agent import Run

_RESAMPLES = 2000


def _words(text: str) -> list[str]:
    return re.sub(r"\b(?:a|an|the)\b", " ", re.sub(r"[^\w\s]", "", text.lower())).split()


def f1(prediction: str, gold: str) -> float:
    predicted, expected = Counter(_words(prediction)), Counter(_words(gold))
    shared = (predicted & expected).total()
    return 2 * shared / (predicted.total() + expected.total()) if shared else 0


def measure(run: Run, gold: str, records: list[Json]) -> dict[str, float]:
    actions = [(decision["action"], decision.get("reason")) for record in records for decision in record["decisions"]]
    measures = {
        "em": float(_words(run.answer) == _words(gold)),
        "f1": f1(run.answer, gold),
        "steps": len(records),
        "recalls": sum(action == "recalled" for action, _ in actions),
        "conclusions_due": sum(action == "conclusion" for action, _ in actions),
        "conclusions_usable": actions.count(("conclusion", "usable")),
        "input_tokens": sum(record["input_tokens_sent"] for record in records),
        "scorer_tokens": sum(record["scorer_tokens"] for record in records),
        "output_tokens": sum(record["usage"]["output"] for record in records),
        "seconds": run.seconds,
    }
    costs = [record["cost_actual"] for record in records]
    return measures if None in costs else {**measures, "bill": sum(costs)}


def interval(values: Sequence[float]) -> tuple[float, float]:
    """The mean's 95% bootstrap interval. Give it differences for a paired one."""
    draw = np.random.default_rng(0).choice
    low, high = np.percentile([draw(values, len(values)).mean() for _ in range(_RESAMPLES)], [2.5, 97.5])
    return float(low), float(high)
