"""Lays out instruction, chunks and query as tokens, and says where each is."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

_INSTRUCTION = "Read the documents, then answer the question with the facts in them."
_QUERY_LABEL = "\n\nQuestion:"
_SLOT = "GISTLINESLOT"
LONGEST_BATCH = 8192
_LONGEST_QUERY = 64
_FRAME_TOKENS = 128
_CHARS_PER_TOKEN = 8


@dataclass(slots=True)
class BatchPrompt:
    ids: list[int]
    spans: list[tuple[int, int]]
    """The tokens of each chunk."""
    offsets: list[list[tuple[int, int]]]
    """For each chunk, the characters of each of its tokens."""
    query_start: int


def chunk_budget(window: int, chunks: int) -> int:
    """A batch too long for the model is scored by the start of each chunk."""
    return (min(window, LONGEST_BATCH) - _LONGEST_QUERY - _FRAME_TOKENS) // chunks - 8


def batch_prompt(tokenizer: Any, window: int, query: str, chunks: Sequence[str]) -> BatchPrompt:
    """Each part is tokenized alone, so that instruction and chunks are an exact prefix of the whole."""

    def plain(text: str) -> Any:
        return tokenizer(text, add_special_tokens=False, split_special_tokens=True, return_offsets_mapping=True)

    if tokenizer.chat_template:
        turn = tokenizer.apply_chat_template([{"role": "user", "content": _SLOT}], tokenize=False)
        ids = tokenizer.encode(turn.partition(_SLOT)[0] + _INSTRUCTION, add_special_tokens=False)
    else:
        ids = tokenizer.encode(_INSTRUCTION)
    budget, spans, offsets = chunk_budget(window, len(chunks)), [], []
    for number, chunk in enumerate(chunks, 1):
        ids += plain(f"\n\n[{number}]").input_ids
        tokens = plain(f" {chunk[: budget * _CHARS_PER_TOKEN]}")
        offsets.append([(start - 1, end - 1) for start, end in tokens.offset_mapping[:budget]])
        spans.append((len(ids), len(ids) + len(offsets[-1])))
        ids += tokens.input_ids[:budget]
    ids += plain(_QUERY_LABEL).input_ids
    query_ids = plain(f" {query[: _LONGEST_QUERY * _CHARS_PER_TOKEN]}").input_ids[:_LONGEST_QUERY]
    return BatchPrompt(ids + query_ids, spans, offsets, len(ids))
