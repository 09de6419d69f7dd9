"""Finds unnumbered hits in Markdown. A page has headings and bullets too, but not a link of its own for each."""

import re
from collections.abc import Iterator
from itertools import pairwise

from gistline.policies.chunks.layout import SHORTEST_HIT, URL, Span, are_most_of, title_of, trim

_RULE = re.compile(r"\n(?:-{3,}+|={3,}+|\*{3,}+)[ \r]*+(?=\n|\Z)")
_HEADING = re.compile(r"\n(#{1,6}) ")
_BULLET = re.compile(r"^[-*•] ", re.MULTILINE)
_LINKED_TITLE = re.compile(r"(?:#{1,6}|[-*•]) ([^\n]{0,300}?)(?=https?://)")
_LINK_LINE = re.compile(
    r"^[ *>-]*+(?:[\w ]{1,20}+\**+:[* ]*+)?(?:\[[^\]\n]{0,200}+\])?[(<]?https?://\S++[ \r]*+$", re.MULTILINE
)
_LONGEST_PREAMBLE = 500
_LINKED_SHARE = 0.8


def markdown_hits(text: str) -> list[Span]:
    edges = [0, *(edge for rule in _RULE.finditer(text) for edge in rule.span()), len(text)]
    blocks = [trim(text, start, end) for start, end in zip(edges[::2], edges[1::2], strict=True)]
    if "http" in text:
        for parts in (blocks, *_sections(text), _bullets(text)):
            if hits := _linked(text, parts):
                return hits
    # Without headings, what lies between rules is passages.
    blocks = [(start, end) for start, end in blocks if start < end]
    are_passages = len(blocks) > 2 and all(end - start >= SHORTEST_HIT for start, end in blocks)
    return blocks if are_passages and not _HEADING.search(f"\n{text}") else []


def own_link(part: str) -> tuple[str, str] | None:
    """The URL and the title, if the URL is in the heading or bullet, or on a line of its own."""
    if (heading := _LINKED_TITLE.match(part)) and "![" not in heading[1] and (url := URL.match(part, heading.end())):
        return url[0], title_of(heading[1].strip("[]()<*:-–— "))
    if (line := _LINK_LINE.search(part)) and (url := URL.search(line[0])):
        rest = part if line.start() or "](" in line[0] else part[line.end() :]
        return url[0], title_of(rest.lstrip("-• "))
    return None


def list_items(text: str, start: int, bullet: str) -> list[Span]:
    """The items that follow one another from `start`, each with the lines that are indented under it."""
    indent = bullet[:-2]
    item = re.compile(rf"(?:[ \r]*+\n)*+({re.escape(bullet)}.*+(?:(?:\n[ \r]*+(?=\n))*+\n{indent} .*+)*+)")
    items = []
    while found := item.match(text, start):
        start = found.end()
        items.append((found.start(1), trim(text, *found.span(1))[1]))
    return items


def _sections(text: str) -> Iterator[list[Span]]:
    """For each level of heading, the highest first."""
    levels: dict[str, list[int]] = {}
    for heading in _HEADING.finditer(f"\n{text}"):
        levels.setdefault(heading[1], []).append(heading.start())
    for _, starts in sorted(levels.items()):
        yield [trim(text, *edges) for edges in pairwise([*starts, len(text)])]


def _bullets(text: str) -> list[Span]:
    first = _BULLET.search(text, 0, _LONGEST_PREAMBLE)
    return list_items(text, first.start(), first[0]) if first else []


def _linked(text: str, parts: list[Span]) -> list[Span]:
    """The parts from the first with a link to the last, if nearly all link to pages of their own."""
    if not are_most_of(text, parts):
        return []
    links = {at: link[0] for at, (start, end) in enumerate(parts) if (link := own_link(text[start:end]))}
    pages = {url.partition("#")[0] for url in links.values()}  # a page's headings may link to themselves
    if len(pages) < 2:
        return []
    hits = parts[min(links) : max(links) + 1]
    return hits if len(links) >= _LINKED_SHARE * len(hits) and are_most_of(text, hits) else []
