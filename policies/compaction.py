"""Writes a result in fewer tokens and loses nothing: JSON without escapes and repeated keys, each passage once."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from gistline.policies.text_cache import cached_by_text

SHORTEST_PASSAGE = 160
_OPENING, _ENDING = 24, 16
_FEWEST_ROWS = 3
_DEEPEST = 16
_TAG_ESCAPES = ((r"\u003c", "<"), (r"\u003C", "<"), (r"<\/", "</"))
"""These stay: a framework may rely on them, so that a page cannot close the tag around its result."""
_LONGEST_JSON = 2_000_000  # parsing more would hold up other requests


def passages(text: str) -> frozenset[str]:
    """The long strings of a JSON result, or the long lines of any other. One with a URL is better left for copying."""
    return _read(text)[1]


def pointer(passage: str) -> str:
    return " ".join(f"(as above: {passage[:_OPENING]}…{passage[-_ENDING:]})".split())


def compact(text: str, shown: frozenset[str] = frozenset()) -> str:
    """Each passage that is in `shown`, or earlier in the text, becomes a pointer to its first and last words."""
    return _compact(text, shown)


@cached_by_text
def _compact(text: str, shown: frozenset[str]) -> str:
    seen, (value, own) = set(shown), _read(text)
    fitting = Counter(map(pointer, own))

    def once(passage: str) -> str:
        if passage not in own:
            return passage
        if passage in seen and fitting[name := pointer(passage)] == 1:
            return name
        seen.add(passage)
        return passage

    if value is None:
        written = "\n".join(map(once, text.split("\n")))
    else:
        written = msgspec.json.encode(_tabulated(value, once)).decode()
        for escaped, plain in _TAG_ESCAPES:
            if escaped in text:
                written = written.replace(plain, escaped)
    return written if len(written) < len(text) else text


@cached_by_text
def _read(text: str) -> tuple[Any, frozenset[str]]:
    try:
        value = _unwrapped(text, 0) if len(text) <= _LONGEST_JSON else text
        msgspec.json.encode(None if value is text else value)  # half a surrogate pair can be written only as its escape
    except (ValueError, RecursionError):
        value = text
    pieces = text.split("\n") if type(value) is str else _strings(value)
    return None if type(value) is str else value, frozenset(
        piece for piece in pieces if len(piece) >= SHORTEST_PASSAGE and "://" not in piece
    )


def _unwrapped(value: Any, depth: int) -> Any:
    """JSON inside a string is taken out of it. Numbers keep their spelling."""
    if depth > _DEEPEST:
        raise ValueError("too deep")
    if type(value) is str and value.lstrip()[:1] in ("{", "[") and (depth == 0 or '"' in value):
        try:
            value = json.loads(value, parse_float=msgspec.Raw, parse_constant=msgspec.Raw, object_pairs_hook=_object)
        except ValueError:
            return value
    if type(value) is dict:
        return {key: _unwrapped(item, depth + 1) for key, item in value.items()}
    return [_unwrapped(item, depth + 1) for item in value] if type(value) is list else value


def _object(members: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(members)) < len(members):
        raise ValueError("a key is repeated")
    return found


def _strings(value: Any) -> Iterator[str]:
    if type(value) is str:
        yield value
    elif type(value) in (dict, list):
        for item in value.values() if type(value) is dict else value:
            yield from _strings(item)


def _tabulated(value: Any, once: Callable[[str], str]) -> Any:
    if type(value) is dict:
        return {key: _tabulated(item, once) for key, item in value.items()}
    if type(value) is not list:
        return once(value) if type(value) is str else value
    is_grouped = all(type(item) is list for item in value)  # as with a list of hits for each query
    groups = value if is_grouped else [value]
    objects = [
        item for group in groups for item in group if type(item) is not str
    ]  # a string may name what is left out
    if len(objects) >= _FEWEST_ROWS and all(type(item) is dict and item for item in objects):
        columns, *others = ([name for name, _ in _cells(item)] for item in objects)
        if all(other == columns for other in others) and len(set(columns)) == len(columns):
            rows = [[_row(item, once) for item in group] for group in groups]
            return {"columns": columns, "groups": rows} if is_grouped else {"columns": columns, "rows": rows[0]}
    return [_tabulated(item, once) for item in value]


def _row(item: Any, once: Callable[[str], str]) -> Any:
    return once(item) if type(item) is str else [_tabulated(cell, once) for _, cell in _cells(item)]


def _cells(item: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in item.items():
        if type(value) is dict and value:
            yield from _cells(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
