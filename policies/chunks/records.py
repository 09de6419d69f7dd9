"""Finds hits that are written as `key: value` fields: in a YAML list, or one after another with commas."""

import re
from collections.abc import Iterator

from gistline.policies.chunks.fields import Field, chunks_of
from gistline.policies.chunks.layout import URL, Layout, are_most_of, json_string
from gistline.policies.chunks.markdown import list_items
from gistline.policies.chunks.structured import decode_literal

_YAML_ITEM = re.compile(r"^( {0,8})- \w{1,40}:\s", re.MULTILINE)
_YAML_KEY = re.compile(r"^( *+(?:- )?)(\w{1,40}):(?=\s)", re.MULTILINE)
_ESCAPED_BREAK = re.compile(r"\\\r?\n *+(?:\\(?= ))?")
_FIRST_KEY = re.compile(r"\[?\w{1,40}: ")
_INLINE_KEY = re.compile(r"(?:^\[?|, )(\w{1,40}): ")
_LONGEST_PREAMBLE = 500


def split_records(text: str) -> Layout | None:
    return _split_yaml(text) or _split_inline(text)


def _split_yaml(text: str) -> Layout | None:
    if not (first := _YAML_ITEM.search(text, 0, _LONGEST_PREAMBLE)):
        return None
    dash = f"{first[1]}- "
    items = list_items(text, first.start(), dash)
    # Bullets such as `- Note: …` in a page have one field each.
    if not are_most_of(text, items) or not all(_YAML_KEY.search(text, start + 1, end) for start, end in items):
        return None
    return Layout(text, chunks_of(text, [items], _yaml_fields), as_item=lambda note: dash + json_string(note))


def _yaml_fields(item: str) -> Iterator[Field]:
    parts = _YAML_KEY.split(item)
    for indent, key, lines in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        value = " ".join(_ESCAPED_BREAK.sub("", lines).split())
        if value.startswith('"') and value.endswith('"'):
            value = decode_literal(f"'{value[1:-1]}'")  # YAML's escapes are nearer to Python's than to JSON's
        yield key, value.strip("'").lstrip("|>- "), len(indent)


def _split_inline(text: str) -> Layout | None:
    if not (first := _FIRST_KEY.match(text)):
        return None
    commas = [found.start() for found in re.finditer(re.escape(f", {first[0]}"), text)]
    items = list(zip([0, *(comma + 2 for comma in commas)], [*commas, len(text.rstrip())], strict=True))
    if not are_most_of(text, items) or not all(URL.search(text, *item) for item in items):
        return None
    return Layout(text, chunks_of(text, [items], _inline_fields), joiner=", ")


def _inline_fields(item: str) -> Iterator[Field]:
    parts = _INLINE_KEY.split(item.removesuffix("]") if item.startswith("[") else item)
    return ((key, value, 0) for key, value in zip(parts[1::2], parts[2::2], strict=True))
