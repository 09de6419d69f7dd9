"""Finds hits in plain text: under numbers, titles or links, or between blank lines. A page is cut into passages."""

import re
from collections.abc import Iterator
from itertools import groupby, islice, pairwise, takewhile

from gistline.policies.chunks.layout import SHORTEST_HIT, URL, Chunk, Layout, references_in, title_of, trim
from gistline.policies.chunks.markdown import markdown_hits, own_link

_HEADINGS = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        r"^[ \t]*(?:#+ *|\*\*)?\[?(?:Doc(?:ument)?|Result|Passage|Source|文档|文書|结果|結果) ?#?(\d{1,3})(?!\d)",
        r"^[ \t]*[\[(（【](\d{1,3})[\])）】]",
        r"^(?:#+ *|\*\*)?(\d{1,3})(?:[.)] |[、．）])",
        r"^(?:Title|Page|标题|タイトル)[:：]()",
        r"^(?:[-*] )?\[[^\n]{1,300}?\]\(http()",
    )
]
_BLANK_LINE = re.compile(r"\n[ \t\r]*\n\s*")
_LINE_BREAK = re.compile(r"\n\s*")
_FIELD_LINE = re.compile(r"([\w ]{1,24})[:：][^\n]{1,300}\n")
_OPENING_TAG = re.compile(r"<(\w+)[^<>\n]*>\s*\n")
_SENTENCE_END = re.compile(r"(?<=[.!?]) +|(?<=[。！？])")
_MOST_FIELDS = 4
_LONGEST_FRAME_LINE = 200
_PASSAGE = 700


def split_text(text: str) -> Layout:
    chunks = next(filter(None, (_split_at_headings(text, heading) for heading in _HEADINGS)), [])
    # After a URL, the numbers may be those of a list within the first hit.
    if (not chunks or URL.search(text, 0, chunks[0].start)) and (spans := markdown_hits(text)):
        chunks = [_linked_chunk(text, *span, number) for number, span in enumerate(_without_ending(text, spans), 1)]
    if chunks:
        return Layout(text, chunks)
    blocks = _cut(text, 0, len(text), _BLANK_LINE)
    if len(blocks) > 1 and sum(end - start >= 2 * SHORTEST_HIT for start, end in blocks) >= 0.8 * len(blocks):
        hits = _without_frame(text, blocks)
        return Layout(text, [_text_chunk(text, *block, number) for number, block in enumerate(hits, 1)])
    passages = _passages(text, blocks)
    return Layout(text, [_text_chunk(text, *span, number) for number, span in enumerate(passages, 1)], is_page=True)


def _split_at_headings(text: str, heading: re.Pattern[str]) -> list[Chunk]:
    marks: list[tuple[int, int, int]] = []  # position, number, group
    for found in heading.finditer(text):
        previous, group = marks[-1][1:] if marks else (0, 0)
        number = int(found[1]) if found[1] else previous + 1
        if number == previous + 1 or not marks:
            marks.append((found.start(), number, group))
        elif number <= 1 < previous:
            marks.append((found.start(), number, group + 1))
    if len(marks) < 2 or 2 * marks[0][0] > len(text) or len(text) < SHORTEST_HIT * len(marks) // 2:
        return []
    edges = [*_with_leading_fields(text, [position for position, _, _ in marks]), len(text)]
    chunks = []
    for group, members in groupby(range(len(marks)), key=lambda index: marks[index][2]):
        indexes = list(members)
        spans = _without_ending(text, [trim(text, edges[index], edges[index + 1]) for index in indexes])
        chunks += [_text_chunk(text, *span, marks[index][1], group) for index, span in zip(indexes, spans, strict=True)]
    return chunks


def _with_leading_fields(text: str, starts: list[int]) -> list[int]:
    """A hit begins at its first field, which may be a URL or a date above its title."""

    def fields_above(start: int) -> Iterator[tuple[str, int]]:
        while start and (field := _FIELD_LINE.match(text, start := text.rfind("\n", 0, start - 1) + 1)):
            yield field[1], start

    first, second = ([name for name, _ in islice(fields_above(start), _MOST_FIELDS)] for start in starts[:2])
    leading = list(takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False)))
    moved = [min([start, *(at for _, at in islice(fields_above(start), len(leading)))]) for start in starts]
    return moved if all(left < right for left, right in pairwise(moved)) else starts


def _without_ending(text: str, spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Short lines that make the last hit longer than any other are a footer, a closing tag or the next heading."""
    *others, (start, end) = spans
    lines = _cut(text, start, end, _LINE_BREAK)
    usual = max((len(_cut(text, *span, _LINE_BREAK)) for span in others), default=len(lines))
    while len(lines) > max(usual, 1) and lines[-1][1] - lines[-1][0] < _LONGEST_FRAME_LINE:
        lines.pop()
    return [*others, (start, lines[-1][1] if lines else end)]


def _without_frame(text: str, blocks: list[tuple[int, int]]) -> list[tuple[int, int]]:
    long = [index for index, (start, end) in enumerate(blocks) if end - start >= 2 * SHORTEST_HIT]
    (start, end), *others = blocks[long[0] : long[-1] + 1]
    if (tag := _OPENING_TAG.match(text, start, end)) and f"</{tag[1]}>" not in text[start:end]:
        start = tag.end()
    return _without_ending(text, [(start, end), *others])


def _passages(text: str, blocks: list[tuple[int, int]]) -> list[tuple[int, int]]:
    def pieces(spans: list[tuple[int, int]], finer: list[re.Pattern[str]]) -> Iterator[tuple[int, int]]:
        for start, end in spans:
            if end - start > 2 * _PASSAGE and finer:
                yield from pieces(_cut(text, start, end, finer[0]), finer[1:])
            else:
                yield start, end

    passages: list[tuple[int, int]] = []
    for start, end in pieces(blocks, [_LINE_BREAK, _SENTENCE_END]):
        if passages and end - passages[-1][0] <= _PASSAGE:
            start = passages.pop()[0]
        passages.append((start, end))
    return passages


def _cut(text: str, start: int, end: int, separator: re.Pattern[str]) -> list[tuple[int, int]]:
    edges = [start, *(edge for found in separator.finditer(text, start, end) for edge in found.span()), end]
    spans = (trim(text, left, right) for left, right in zip(edges[::2], edges[1::2], strict=True))
    return [(left, right) for left, right in spans if left < right]


def _linked_chunk(source: str, start: int, end: int, number: int) -> Chunk:
    chunk = _text_chunk(source, start, end, number)
    if link := own_link(chunk.text):
        chunk.references["url"], chunk.title = link
    return chunk


def _text_chunk(source: str, start: int, end: int, number: int, group: int = 0) -> Chunk:
    text = source[start:end]
    for heading in _HEADINGS[:3]:
        if found := heading.match(text):
            text = text[found.end() :].lstrip(" \t\n.:：)]*")
            break
    return Chunk(start, end, number, text, title_of(text), references_in(text), group)
