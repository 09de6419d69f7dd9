"""Reads a hit's title, URL, ids and number from its named fields, whatever syntax they came in."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

from gistline.policies.chunks.layout import PICTURE, URL, Chunk, Span, references_in, shorten, title_of

Field = tuple[str, str, int]
"""Key, value, and how deeply it is nested."""

_ID_KEY = re.compile(r"(?:^|_)(?:id|uuid|doi|pmid|key|slug)$|[a-z]I[dD]$|^(?:docid|pageid|ID)$")
_TITLE_KEYS = ("title", "name", "headline", "heading")
_URL_KEYS = ("url", "link", "href", "uri", "source")
_NUMBER_KEYS = ("position", "rank", "index")
_UNNUMBERED = -1


def chunks_of(source: str, lists: Sequence[Sequence[Span]], fields_of: Callable[[str], Iterable[Field]]) -> list[Chunk]:
    groups = [
        [_chunk(fields_of(source[start:end]), start, end, group) for start, end in spans]
        for group, spans in enumerate(lists)
    ]
    # A list without numbers starts after those that are shown, so that it takes no citation from them.
    unnumbered, highest = [], 0
    for chunks in groups:
        numbers = {chunk.number for chunk in chunks} - {_UNNUMBERED}
        if len(numbers) == len(chunks):
            highest = max(highest, *numbers)
        else:
            unnumbered.append(chunks)
    for chunks in unnumbered:
        for number, chunk in enumerate(chunks, highest + 1):
            chunk.number = number
    return [chunk for chunks in groups for chunk in chunks]


def _chunk(fields: Iterable[Field], start: int, end: int, group: int) -> Chunk:
    title, words, urls, numbers = "", [], [], []
    references: dict[str, str] = {}
    for key, value, depth in fields:
        role = _role(key)
        if value.startswith(("http://", "https://")) and (" " not in value if role == "url" else URL.fullmatch(value)):
            references["url"] = value
            urls.append((_url_rank(key, depth), value))
        elif role == "id":
            references.setdefault(key, value)
        elif not value.isdecimal() or role == "title":
            words.append(value)
            title = title or (value if role == "title" else "")
        elif role == "number" and len(value) <= 3:
            numbers.append((depth, _NUMBER_KEYS.index(key.lower()), int(value)))
    if len(urls) > 1:
        references["url"] = min(urls, key=lambda url: url[0])[1]
    text = "\n".join(words)
    title = shorten(title) or title_of(max(words, key=len, default=""))
    number = min(numbers)[2] if numbers else _UNNUMBERED
    return Chunk(start, end, number, text, title, references or references_in(text), group)


@lru_cache(maxsize=1024)
def _role(key: str) -> str:
    for role, keys in (("title", _TITLE_KEYS), ("url", _URL_KEYS), ("number", _NUMBER_KEYS)):
        if key.lower() in keys:
            return role
    return "id" if _ID_KEY.search(key) else ""


@lru_cache(maxsize=1024)
def _url_rank(key: str, depth: int) -> tuple[bool, bool, int, int]:
    """The lowest is the hit's own, not that of its icon, its site or its author."""
    key = key.lower()
    exactness = _URL_KEYS.index(key) if key in _URL_KEYS else len(_URL_KEYS)
    return bool(PICTURE.search(key)), not key.endswith(_URL_KEYS), depth, exactness
