"""Finds hits in JSON, JSON Lines and Python's way of printing lists, without parsing: either may be cut off."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import pairwise

import msgspec

from gistline.policies.chunks.fields import Field, chunks_of
from gistline.policies.chunks.layout import SHORTEST_HIT, Layout, Span, are_most_of, json_string, trim

_LITERAL = r"""(?<!\\)"(?:[^"\\\n]++|\\.)*+"|(?<![^\s\[{(,:=])'(?:[^'\\\n]++|\\.)*+'"""
_TOKEN = re.compile(_LITERAL + r"|[\[\]{}(),]")
_FIELD = re.compile(rf"""(?:["']?(\w{{1,40}})["']? ?[:=] ?\[?\s*)?({_LITERAL}|(?<=[:= ])\d+(?=[,}})\s]))""")
_STRUCTURED = re.compile(r"""\s*(?:\[\s*(?:[\[{("']|\w+\()|\{\s*["']|\w+[=(])""")
_URL_KEY = re.compile(r"""\s*+(?:"https?:[^"\s]*+"|'https?:[^'\s]*+'):""")


def split_structure(text: str, split_inner: Callable[[str], Layout] | None) -> Layout | None:
    """`split_inner` is for a result that is mostly one string."""
    if not _STRUCTURED.match(text):
        return None
    every_list, objects, longest = _scan(text)
    outermost: list[list[Span]] = []
    for items in sorted(items for items in every_list if _are_hits(text, items)):
        if not outermost or items[0][0] >= outermost[-1][-1][1]:
            outermost.append(items)
    if records := _records(text, objects, outermost):
        chunks = chunks_of(text, [records], _fields)
        return Layout(text, chunks, is_list=True, as_item=json_string, joiner=text[records[0][1] : records[1][0]])
    if 2 * sum(end - start for items in outermost for start, end in items) >= len(text):
        chunks = chunks_of(text, outermost, _fields)
        if _URL_KEY.match(text, outermost[-1][0][0]):
            return Layout(text, chunks, as_item=lambda note: f'{json_string(note)}: ""', joiner=", ")
        # Texts whose ids or scores are in a list of their own would no longer line up with them.
        lengths = Counter(map(len, every_list))
        is_column = any(text[items[0][0]] in "\"'" and lengths[len(items)] > 1 for items in outermost)
        return Layout(text, chunks, is_list=True, is_page=is_column, as_item=json_string)
    start, end = longest
    if 2 * (end - start) >= len(text) and split_inner:
        inner = split_inner(decode_literal(text[start:end]))
        wrap_inner = inner.wrap

        def wrap(source: str) -> str:
            return text[:start] + json_string(wrap_inner(source)) + text[end:]

        inner.wrap = wrap
        return inner
    return Layout(text, chunks_of(text, [[(0, len(text))]], _fields), is_page=True) if end else None


def _scan(text: str) -> tuple[list[list[Span]], list[Span], Span]:
    """The items of every list or mapping by URL of two or more, the objects at the top, and the longest string."""
    lists, objects = [], []
    longest, opened = (0, 0), 0
    stack: list[list[int] | None] = []  # for each open list, where its items are cut
    for token in _TOKEN.finditer(text):
        mark = text[token.start()]
        if mark in "\"'":
            longest = max(longest, token.span(), key=lambda span: span[1] - span[0])
        elif mark in "[{(":
            opened = opened if stack else token.start()
            stack.append(
                [token.start()] if mark == "[" or (mark == "{" and _URL_KEY.match(text, token.end())) else None
            )
        elif stack:
            cuts = stack[-1] if mark == "," else stack.pop()
            if cuts:
                cuts.append(token.start())
                if mark != ",":
                    lists.append(cuts)
            if not stack and mark == "}":
                objects.append((opened, token.end()))
    lists += [cuts for cuts in stack if cuts]  # a tool may have cut its own output short
    candidates = [[trim(text, left + 1, right) for left, right in pairwise(cuts)] for cuts in lists if len(cuts) > 2]
    return candidates, objects, longest


def _records(text: str, objects: list[Span], lists: list[list[Span]]) -> list[Span]:
    """Objects that follow one another, unless each is a whole response. A short first one is a header."""
    if len(objects) < 2 or are_most_of(text, [item for items in lists for item in items if text[item[0]] == "{"]):
        return []
    if objects[0][1] - objects[0][0] < SHORTEST_HIT:
        objects = objects[1:]
    are_adjacent = not any(text[left[1] : right[0]].strip(", \t\r\n") for left, right in pairwise(objects))
    return objects if are_adjacent and are_most_of(text, objects) else []


def _are_hits(text: str, items: list[Span]) -> bool:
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


def _fields(item: str, is_inner: bool = False) -> Iterator[Field]:
    depth = position = 0
    for found in _FIELD.finditer(item):
        key, literal = found[1] or "", found[2]
        start, end = found.span()
        depth += item.count("{", position, start) - item.count("}", position, start)
        position = end
        value = literal if literal[0].isdigit() else decode_literal(literal)
        if item[end : end + 1] == ":":  # a key, which matters only in a mapping by URL
            if not start and _URL_KEY.match(item):
                yield "url", value, 0
        elif not is_inner and value[:1] == "{" and _STRUCTURED.match(value):  # JSON within a content block
            yield from _fields(value, is_inner=True)
        else:
            yield key, value, depth
