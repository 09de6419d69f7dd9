"""One scoring pass over a batch of chunks."""

from collections.abc import Sequence
from dataclasses import dataclass

from gistline.adapters import bm25
from gistline.adapters.local.attention import FAMILIES, attention_rows
from gistline.adapters.local.batch_prompt import BatchPrompt, batch_prompt, chunk_budget
from gistline.adapters.local.calibration import Head
from gistline.adapters.local.model import LoadedModel
from gistline.policies.attention_scores import Array, chunk_scores
from gistline.policies.upstream import ProxyError

_SHORTEST_CHUNK_TOKENS = 24


@dataclass(slots=True)
class Observation:
    query: str
    chunks: Sequence[str]
    prompt: BatchPrompt
    heads: list[Head]
    rows: Array

    def scores(self, statistic: str, heads: Sequence[Head]) -> list[float]:
        rows = self.rows[[self.heads.index(head) for head in heads]]
        lexical = bm25.batch_scores(self.query, self.chunks) if statistic == "mass+bm25" else []
        return chunk_scores(statistic, rows, self.prompt.spans, lexical)


def require_attention(model: LoadedModel) -> None:
    if model.is_reranker:
        message = f"`{model.name}` is a cross-encoder. It needs no calibration: name it as a route's `scorer`."
        raise ProxyError(400, "unsupported_architecture", message)
    if (family := model.config.model_type) not in FAMILIES:
        message = f"QRAE cannot read the attention of `{model.name}`, a `{family}` model. It reads: "
        raise ProxyError(400, "unsupported_architecture", message + ", ".join(FAMILIES) + ".")


def observe(model: LoadedModel, query: str, chunks: Sequence[str], heads: Sequence[Head]) -> Observation:
    if chunk_budget(model.window, len(chunks)) < _SHORTEST_CHUNK_TOKENS:
        message = f"{len(chunks)} chunks do not fit in the context window of `{model.name}`."
        raise ProxyError(400, "too_many_chunks", message)
    prompt, distinct = batch_prompt(model.tokenizer, model.window, query, chunks), list(dict.fromkeys(heads))
    positions = [prompt.spans[-1][1] - 1, *range(prompt.query_start - 1, len(prompt.ids))]
    rows = attention_rows(model.network, prompt.ids, distinct, positions)
    model.require_finite(rows)
    return Observation(query, chunks, prompt, distinct, rows.cpu().numpy())
