"""Splits a result into its hits."""

from functools import partial

from gistline.policies.chunks.layout import URL, Chunk, Layout
from gistline.policies.chunks.markup import split_xml
from gistline.policies.chunks.records import split_records
from gistline.policies.chunks.structured import split_structure
from gistline.policies.chunks.text import split_text

__all__ = ["URL", "Chunk", "Layout", "split"]
_DEEPEST_WRAPPING = 3


def split(text: str, depth: int = 0) -> Layout:
    split_inner = partial(split, depth=depth + 1) if depth < _DEEPEST_WRAPPING else None
    return split_structure(text, split_inner) or split_xml(text) or split_records(text) or split_text(text)
