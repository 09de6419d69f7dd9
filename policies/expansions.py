"""How an expansion is asked for and cleaned, and how expansions become a query and a ranking."""

import re
from collections.abc import Sequence

from gistline.policies.conclusions import without_thinking
from gistline.policies.retrieval import Passage
from gistline.policies.upstream import Reply

# Two characters of a script without spaces count as one word.
_WORD = re.compile("[\u3040-\u30ff\u3400-\u9fff]{1,2}|[^\\s\u3040-\u30ff\u3400-\u9fff]+")
_MOST_REPEATS = 1000


def prompt(query: str, passages: Sequence[str], asks_for_thinking: bool) -> str:
    parts = [f"Query: {query}"]
    if passages:
        listed = "\n".join(f"{number}. {' '.join(text.split())}" for number, text in enumerate(passages, 1))
        parts.append(f"A search gave these passages. Most of them are probably wrong:\n{listed}")
    parts.append(
        f"Write one passage that correctly answers the query. Use your own knowledge{' too' if passages else ''}."
        + (" First think it through, inside <think></think> tags." if asks_for_thinking else "")
    )
    return "\n\n".join(parts)


def shows_thinking(reply: Reply) -> bool:
    return bool(reply.reasoning) or without_thinking(reply.text) != reply.text.strip()


def passage_of(reply: Reply, is_known_to_think: bool) -> str:
    """Empty if there is none. Where a template opens the thinking, one that was cut off has no tag at all."""
    in_mid_thought = reply.finish == "cut_off" and is_known_to_think and not shows_thinking(reply)
    return "" if in_mid_thought or reply.finish in ("refused", "failed") else without_thinking(reply.text)


def compose(original: str, expansions: Sequence[str], ratio: float) -> str:
    """The original is repeated so that the expansions do not drown it."""
    words = sum(len(_WORD.findall(expansion)) for expansion in expansions)
    repeats = max(1, int(words / (ratio * len(_WORD.findall(original)))))
    return "\n".join([*[original] * min(repeats, _MOST_REPEATS), *expansions])


def fuse(rankings: Sequence[tuple[list[Passage], float]]) -> list[Passage]:
    """A weighted sum of scores, each list's scaled to run from 0 to 1."""
    fused: dict[str, Passage] = {}
    for passages, weight in rankings:
        scores = [passage.score for passage in passages]
        low, high = min(scores, default=0), max(scores, default=0)
        for rank, passage in enumerate(passages):
            scaled = (passage.score - low) / (high - low) if high > low else 1 / (rank + 1)
            fused.setdefault(passage.id, Passage(passage.id, 0, passage.text)).score += weight * scaled
    return sorted(fused.values(), key=lambda passage: -passage.score)
