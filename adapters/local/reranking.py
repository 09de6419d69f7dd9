"""Scores chunks with a cross-encoder."""

import threading
from collections.abc import Sequence

from gistline.adapters.local.model import LoadedModel
from gistline.policies.qrae import Scores

_LONGEST_PAIR = 512


def rerank(query: str, chunks: Sequence[str], model: LoadedModel, abandoned: threading.Event) -> Scores:
    """One pair at a time: padding costs more on a CPU than batching gains."""
    values, tokens = [], 0
    for chunk in chunks:
        if abandoned.is_set():
            break
        longest = min(_LONGEST_PAIR, model.window)
        pair = model.tokenizer(query, chunk[: 8 * longest], truncation=True, max_length=longest, return_tensors="pt")
        values.append(float(model.network(**pair.to(model.device)).logits[0, -1]))
        tokens += pair.input_ids.numel()
    return Scores(values, tokens)
