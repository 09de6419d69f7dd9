"""Finds hits in JSON and in Python's way of printing lists, without parsing: either may be cut off."""

import re
from collections import Counter
from collections.abc import Callable
from itertools import pairwise

import msgspec

from gistline.policies.chunks.layout import SHORTEST_HIT, URL, Chunk, Layout, references_in, shorten, title_of, trim

_LITERAL = r"""(?<!\\)"(?:[^"\\\n]++|\\.)*+"|(?<![^\s\[{(,:=])'(?:[^'\\\n]++|\\.)*+'"""
_TOKEN = re.compile(_LITERAL + r"|[\[\]{}(),]")
_FIELD = re.compile(rf"""(?:["']?(\w{{1,40}})["']? ?[:=] ?\[?\s*)?({_LITERAL}|(?<=[:= ])\d+(?=[,}})\s]))""")
_STRUCTURED = re.compile(r"""\s*(?:\[\s*(?:[\[{("']|\w+\()|\{\s*["']|\w+[=(])""")
_ID_KEY = re.compile(r"(?:^|_)(?:id|uuid|doi|pmid|key|slug)$|[a-z]I[dD]$|^(?:docid|pageid|ID)$")
_TITLE_KEYS = ("title", "name", "headline", "heading")


def split_structure(text: str, split_inner: Callable[[str], Layout] | None) -> Layout | None:
    """`split_inner` is for a result that is mostly one string."""
    if not _STRUCTURED.match(text):
        return None
    every_list, longest = _scan(text)
    lists = [items for items in every_list if _are_hits(text, items)]
    chunks: list[Chunk] = []
    covered, outermost = 0, []
    for group, items in enumerate(sorted(lists)):
        if items[0][0] >= covered:  # the outermost lists are the hits
            covered = items[-1][1]
            outermost.append(items)
            chunks += [_item_chunk(text, *item, len(chunks) + at, group) for at, item in enumerate(items, 1)]
    if 2 * sum(chunk.end - chunk.start for chunk in chunks) >= len(text):
        # Texts whose ids or scores are in a list of their own would no longer line up with them.
        lengths = Counter(map(len, every_list))
        is_column = any(text[items[0][0]] in "\"'" and lengths[len(items)] > 1 for items in outermost)
        return Layout(text, chunks, is_list=True, is_page=is_column)
    start, end = longest
    if 2 * (end - start) >= len(text) and split_inner:
        inner = split_inner(decode_literal(text[start:end]))
        wrap_inner = inner.wrap

        def wrap(source: str) -> str:
            return text[:start] + msgspec.json.encode(wrap_inner(source)).decode() + text[end:]

        inner.wrap = wrap
        return inner
    return Layout(text, [_item_chunk(text, 0, len(text), 1, 0)], is_page=True) if end else None


def _scan(text: str) -> tuple[list[list[tuple[int, int]]], tuple[int, int]]:
    """The item spans of every list of two or more, and the span of the longest string."""
    lists = []
    longest = (0, 0)
    stack: list[list[int] | None] = []  # for each open list, where its items are cut
    for token in _TOKEN.finditer(text):
        mark = text[token.start()]
        if mark in "\"'":
            longest = max(longest, token.span(), key=lambda span: span[1] - span[0])
        elif mark in "[{(":
            stack.append([token.start()] if mark == "[" else None)
        elif stack:
            cuts = stack[-1] if mark == "," else stack.pop()
            if cuts:
                cuts.append(token.start())
                if mark != ",":
                    lists.append(cuts)
    lists += [cuts for cuts in stack if cuts]  # a tool may have cut its own output short
    candidates = [[trim(text, left + 1, right) for left, right in pairwise(cuts)] for cuts in lists if len(cuts) > 2]
    return candidates, longest


def _are_hits(text: str, items: list[tuple[int, int]]) -> bool:
    if items[-1][0] == items[-1][1]:
        items.pop()  # a trailing comma
    is_nested = all(text[start : start + 1] == "[" for start, _ in items)
    return not is_nested and items[-1][1] - items[0][0] >= SHORTEST_HIT * len(items)


def decode_literal(literal: str) -> str:
    if "\\" not in literal:
        return literal[1:-1]
    try:
        if literal[0] == '"':
            return msgspec.json.decode(literal, type=str)
        # Not `ast.literal_eval`, which can fail on early Python 3.11 and 3.12 while another thread is in it.
        unescaped = literal[1:-1].encode("latin-1", "backslashreplace").decode("unicode_escape")
        return unescaped.encode(errors="replace").decode()
    except ValueError:
        return literal[1:-1]


def _item_chunk(source: str, start: int, end: int, number: int, group: int) -> Chunk:
    title, words = "", []
    references: dict[str, str] = {}
    for found in _FIELD.finditer(source[start:end]):
        key, literal = found[1] or "", found[2]
        value = literal if literal[0].isdigit() else decode_literal(literal)
        if source[start + found.end() : start + found.end() + 1] == ":":
            continue  # a key whose value is no string
        if URL.fullmatch(value):
            references.setdefault("url", value)
        elif _ID_KEY.search(key):
            references.setdefault(key, value)
        elif not literal[0].isdigit():
            words.append(value)
            title = title or (value if key.lower() in _TITLE_KEYS else "")
    text = "\n".join(words)
    title = shorten(title) or title_of(max(words, key=len, default=""))
    return Chunk(start, end, number, text, title, references or references_in(text), group)
