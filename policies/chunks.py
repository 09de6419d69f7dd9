"""Splits a result into its hits, and puts it together again in its own format with some of them left out."""

import ast
import re
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, islice, pairwise, takewhile

import msgspec

_LITERAL = r"""(?<!\\)"(?:[^"\\\n]++|\\.)*+"|(?<![^\s\[{(,:=])'(?:[^'\\\n]++|\\.)*+'"""
_TOKEN = re.compile(_LITERAL + r"|[\[\]{}(),]")
_FIELD = re.compile(rf"""(?:["']?(\w{{1,40}})["']? ?[:=] ?\[?\s*)?({_LITERAL}|(?<=[:= ])\d+(?=[,}})\s]))""")
_STRUCTURED = re.compile(r"""\s*(?:\[\s*(?:[\[{("']|\w+\()|\{\s*["']|\w+[=(])""")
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
URL = re.compile(r"https?://(?:[^\s\"'<>()\[\]\\]|\([^\s\"'<>()]*\))+(?<![.,;:])")
_LABELLED_ID = re.compile(r"\b((?:\w{1,20}[_ ])?(?:id|ID)|doi|DOI|PMID)[:=] ?([\w./-]*\d[\w./-]*)")
_ID_KEY = re.compile(r"(?:^|_)(?:id|uuid|doi|pmid|key|slug)$|[a-z]I[dD]$|^(?:docid|pageid|ID)$")
_TITLE = re.compile(r"""\[([^\]\n]{2,200})\]\(http|Title[:：] *"?([^\n)"]{2,200})|^\W*"([^"\n]{2,200})"\n""")
_TITLE_KEYS = ("title", "name", "headline", "heading")

_SHORTEST_HIT = 60
_MOST_FIELDS = 4
_LONGEST_FRAME_LINE = 200
_PASSAGE = 700
_TITLE_CHARS = 60
_DEEPEST_WRAPPING = 3


@dataclass(slots=True)
class Chunk:
    start: int
    end: int
    number: int
    """As the result shows it, or else its position counted from 1."""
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

    def raw(self, chunk: Chunk) -> str:
        return self.source[chunk.start : chunk.end]

    def as_item(self, note: str) -> str:
        return msgspec.json.encode(note).decode() if self.is_list else note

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
        return (separator or ", ") if self.is_list else (separator if "\n" in separator else "\n")


def split(text: str, depth: int = 0) -> Layout:
    if _STRUCTURED.match(text) and (layout := _split_structure(text, depth)):
        return layout
    for heading in _HEADINGS:
        if chunks := _split_at_headings(text, heading):
            return Layout(text, chunks)
    blocks = _cut(text, 0, len(text), _BLANK_LINE)
    if len(blocks) > 1 and sum(end - start >= 2 * _SHORTEST_HIT for start, end in blocks) >= 0.8 * len(blocks):
        hits = _without_frame(text, blocks)
        return Layout(text, [_text_chunk(text, *block, number) for number, block in enumerate(hits, 1)])
    passages = _passages(text, blocks)
    return Layout(text, [_text_chunk(text, *span, number) for number, span in enumerate(passages, 1)], is_page=True)


def _runs(chunks: list[Chunk]) -> list[tuple[int, list[int]]]:
    groups: dict[int, list[int]] = {}
    for index, chunk in enumerate(chunks):
        groups.setdefault(chunk.group, []).append(index)
    return list(groups.items())


def _split_structure(text: str, depth: int) -> Layout | None:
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
    if 2 * (end - start) >= len(text) and depth < _DEEPEST_WRAPPING:
        inner = split(decode_literal(text[start:end]), depth + 1)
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
    candidates = [[_trim(text, left + 1, right) for left, right in pairwise(cuts)] for cuts in lists if len(cuts) > 2]
    return candidates, longest


def _are_hits(text: str, items: list[tuple[int, int]]) -> bool:
    if items[-1][0] == items[-1][1]:
        items.pop()  # a trailing comma
    is_nested = all(text[start : start + 1] == "[" for start, _ in items)
    return not is_nested and items[-1][1] - items[0][0] >= _SHORTEST_HIT * len(items)


def decode_literal(literal: str) -> str:
    if "\\" not in literal:
        return literal[1:-1]
    try:
        if literal[0] == '"':
            return msgspec.json.decode(literal, type=str)
        with warnings.catch_warnings(action="ignore"):
            return str(ast.literal_eval(literal)).encode(errors="replace").decode()
    except (ValueError, SyntaxError):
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
    title = _shorten(title) or _title(max(words, key=len, default=""))
    return Chunk(start, end, number, text, title, references or _references(text), group)


def _split_at_headings(text: str, heading: re.Pattern[str]) -> list[Chunk]:
    marks: list[tuple[int, int, int]] = []  # position, number, group
    for found in heading.finditer(text):
        previous, group = marks[-1][1:] if marks else (0, 0)
        number = int(found[1]) if found[1] else previous + 1
        if number == previous + 1 or not marks:
            marks.append((found.start(), number, group))
        elif number <= 1 < previous:
            marks.append((found.start(), number, group + 1))
    if len(marks) < 2 or 2 * marks[0][0] > len(text) or len(text) < _SHORTEST_HIT * len(marks) // 2:
        return []
    edges = [*_with_leading_fields(text, [position for position, _, _ in marks]), len(text)]
    chunks = []
    for group, members in groupby(range(len(marks)), key=lambda index: marks[index][2]):
        indexes = list(members)
        spans = _without_ending(text, [_trim(text, edges[index], edges[index + 1]) for index in indexes])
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
    long = [index for index, (start, end) in enumerate(blocks) if end - start >= 2 * _SHORTEST_HIT]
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
    spans = (_trim(text, left, right) for left, right in zip(edges[::2], edges[1::2], strict=True))
    return [(left, right) for left, right in spans if left < right]


def _trim(text: str, start: int, end: int) -> tuple[int, int]:
    while start < end and text[start].isspace():
        start += 1
    while start < end and text[end - 1].isspace():
        end -= 1
    return start, end


def _text_chunk(source: str, start: int, end: int, number: int, group: int = 0) -> Chunk:
    text = source[start:end]
    for heading in _HEADINGS[:3]:
        if found := heading.match(text):
            text = text[found.end() :].lstrip(" \t\n.:：)]*")
            break
    return Chunk(start, end, number, text, _title(text), _references(text), group)


def _references(text: str) -> dict[str, str]:
    references = {}
    if url := URL.search(text):
        references["url"] = url[0]
    if labelled := _LABELLED_ID.search(text, 0, 400):
        references[labelled[1].replace(" ", "_").lower()] = labelled[2].rstrip(".")
    return references


def _title(text: str) -> str:
    found = _TITLE.search(text, 0, 400)
    return _shorten(
        found[found.lastindex or 0] if found else re.split(r"\n|: |  |。", text[:200].lstrip(), maxsplit=1)[0]
    )


def _shorten(title: str) -> str:
    title = " ".join(title[:200].split()).strip('"#* ')
    return title if len(title) <= _TITLE_CHARS else title[:_TITLE_CHARS].rsplit(" ", 1)[0] + "…"
