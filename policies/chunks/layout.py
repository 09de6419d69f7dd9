"""The hits of a result, and how to put it together again in its own format with some of them left out."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

import msgspec

URL = re.compile(r"https?://(?:[^\s\"'<>()\[\]\\]|\([^\s\"'<>()]*\))+(?<![.,;:])")
_LABELLED_ID = re.compile(r"\b((?:\w{1,20}[_ ])?(?:id|ID)|doi|DOI|PMID)[:=] ?([\w./-]*\d[\w./-]*)")
_TITLE = re.compile(r"""\[([^\]\n]{2,200})\]\(http|Title[:：] *"?([^\n)"]{2,200})|^\W*"([^"\n]{2,200})"\n""")
PICTURE = re.compile("icon|image|img|thumb|logo|avatar", re.IGNORECASE)
_PICTURE_LABEL = re.compile(rf"(?:!\[[^\]]*\]\(|(?:{PICTURE.pattern})[\w ]*: *)$", re.IGNORECASE)
Span = tuple[int, int]
SHORTEST_HIT = 60
_TITLE_CHARS = 60


@dataclass(slots=True)
class Chunk:
    start: int
    end: int
    number: int
    """As the result shows it, or else its position in its list, counted from 1."""
    text: str
    """The words alone, without the syntax around them."""
    title: str
    references: dict[str, str] = field(default_factory=dict)
    """Its URL and ids, by field name."""
    group: int = 0
    """A call with several queries returns one group for each."""


@dataclass(slots=True)
class Layout:
    source: str
    chunks: list[Chunk]
    is_list: bool = False
    """Items of a JSON or Python list, not runs of text."""
    is_page: bool = False
    """One document cut into passages, not separate hits."""
    wrap: Callable[[str], str] = str
    """Puts `source` back into the envelope that it came in."""
    as_item: Callable[[str], str] = str
    """Writes any text as an item of this format."""
    joiner: str | None = None
    """What stands between items, where the format allows no choice."""

    def raw(self, chunk: Chunk) -> str:
        return self.source[chunk.start : chunk.end]

    def rebuild(self, left_out: Collection[int], further_items: Sequence[str]) -> str:
        """The result without the chunks at those positions."""
        pieces, position = [], 0
        for _, members in _runs(self.chunks):
            first, last = self.chunks[members[0]], self.chunks[members[-1]]
            items = [self.raw(self.chunks[index]) for index in members if index not in left_out]
            if last is self.chunks[-1]:
                items += further_items
            separator = self.source[first.end : self.chunks[members[1]].start] if len(members) > 1 else ""
            pieces += [self.source[position : first.start], self._joiner(separator).join(items)]
            position = last.end
        return self.wrap("".join(pieces) + self.source[position:])

    def _joiner(self, separator: str) -> str:
        if self.joiner is not None:
            return self.joiner
        return (separator or ", ") if self.is_list else (separator if "\n" in separator else "\n")


def _runs(chunks: list[Chunk]) -> list[tuple[int, list[int]]]:
    groups: dict[int, list[int]] = {}
    for index, chunk in enumerate(chunks):
        groups.setdefault(chunk.group, []).append(index)
    return list(groups.items())


def json_string(text: str) -> str:
    return msgspec.json.encode(text).decode()


def are_most_of(text: str, spans: Sequence[Span]) -> bool:
    """Whether there are several, as long as hits are, and they make up half of the text."""
    size = sum(end - start for start, end in spans)
    return len(spans) > 1 and 2 * size >= len(text) and size >= SHORTEST_HIT * len(spans)


def trim(text: str, start: int, end: int) -> tuple[int, int]:
    while start < end and text[start].isspace():
        start += 1
    while start < end and text[end - 1].isspace():
        end -= 1
    return start, end


def references_in(text: str) -> dict[str, str]:
    references = {}
    for url in URL.finditer(text):
        if not _PICTURE_LABEL.search(text, max(url.start() - 24, 0), url.start()):
            references["url"] = url[0]
            break
    if labelled := _LABELLED_ID.search(text, 0, 400):
        references[labelled[1].replace(" ", "_").lower()] = labelled[2].rstrip(".")
    return references


def title_of(text: str) -> str:
    found = _TITLE.search(text, 0, 400)
    return shorten(
        found[found.lastindex or 0] if found else re.split(r"\n|: |  |。", text[:200].lstrip(), maxsplit=1)[0]
    )


def shorten(title: str) -> str:
    title = " ".join(title[:200].split()).strip('"#* ')
    return title if len(title) <= _TITLE_CHARS else title[:_TITLE_CHARS].rsplit(" ", 1)[0] + "…"
