"""Reads a result as the hits of one or more queries, and writes it again with some of them left out."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import msgspec

from gistline.policies.chunks import URL, Chunk, Layout, split
from gistline.policies.conversation import Call, Result
from gistline.policies.prose import QUERY_ARGUMENTS, name_words
from gistline.policies.steps import digest
from gistline.policies.text_cache import cached_by_text

_DEEPEST_ARGUMENT = 3
_FEWEST_PASSAGES = 4


@dataclass(slots=True)
class Hit:
    result: Result
    layout: Layout
    position: int
    key: bytes
    """The same for the same words, wherever they are retrieved."""

    @property
    def chunk(self) -> Chunk:
        return self.layout.chunks[self.position]

    @property
    def id(self) -> str:
        return f"{self.result.id}.{self.position + 1}"

    @property
    def raw(self) -> str:
        return self.layout.raw(self.chunk)


class Search:
    def __init__(self, result: Result, task: str = "") -> None:
        """With a `task`, the passages of a long page count as hits too."""
        self.result, self._task = result, task
        self.layout, keys = _split_with_keys(result.text)
        self.hits = [Hit(result, self.layout, position, key) for position, key in enumerate(keys)]

    def by_query(self) -> list[tuple[str, list[Hit]]]:
        """Empty for a page that the agent opened, and for a call with no query."""
        queries = queries_of(self.result.call)
        if not queries or self.layout.is_page or len(self.hits) < 2:
            is_long_page = len(self.hits) >= _FEWEST_PASSAGES and not (self.layout.is_list and self.layout.is_page)
            goals = [value for value in self.result.call.string_values if not URL.match(value)]
            return [(" ".join([*goals, self._task]), self.hits)] if self._task and is_long_page else []
        groups: dict[int, list[Hit]] = {}
        for hit in self.hits:
            groups.setdefault(hit.chunk.group, []).append(hit)
        if len(groups) != len(queries):
            return [(" ".join(queries), self.hits)]
        return list(zip(queries, groups.values(), strict=True))

    def write(self, left_out: Collection[int], earlier: Sequence[Hit], was_read: Callable[[bytes], bool]) -> str:
        """The result in its own format, with titles in place of some hits, and with hits of earlier searches."""
        layout, items = self.layout, []
        for hit in earlier:
            is_alike = layout.is_list and hit.layout.is_list and hit.raw[0] == self.hits[0].raw[0]
            is_alike = is_alike and hit.result.call.name == self.result.call.name
            items.append(hit.raw if is_alike else layout.as_item(f"From an earlier search: {hit.raw}"))
        if left_out:
            items.append(layout.as_item(self.marker(left_out, was_read)))
        return layout.rebuild(set(left_out), items)

    def marker(self, left_out: Collection[int], was_read: Callable[[bytes], bool]) -> str:
        titles: dict[str, list[str]] = {}
        for hit in map(self.hits.__getitem__, left_out):
            fate = "shown earlier" if was_read(hit.key) else "not shown"
            titles.setdefault(fate, []).append(f"{hit.id} {hit.chunk.title}")
        return "(partial; " + ". ".join(f"{fate}: {'; '.join(listed)}" for fate, listed in titles.items()) + ")"


@cached_by_text
def _split_with_keys(text: str) -> tuple[Layout, list[bytes]]:
    layout = split(text)
    contents = (f"{chunk.references} {' '.join(chunk.text.split())}" for chunk in layout.chunks)
    return layout, [digest(content.encode())[:8] for content in contents]


def queries_of(call: Call) -> list[str]:
    try:
        values = _strings(msgspec.json.decode(call.arguments), "", 0)
    except (msgspec.DecodeError, RecursionError):
        return []
    if any(URL.fullmatch(value) or name_words(name) & {"url", "urls"} for name, value in values):
        return []
    named = [value for name, value in values if name_words(name) & QUERY_ARGUMENTS and value.strip()]
    longest = max((value for name, value in values if "id" not in name_words(name)), key=len, default="")
    return named or ([longest] if longest.strip() else [])


def _strings(value: object, name: str, depth: int) -> list[tuple[str, str]]:
    if isinstance(value, str):
        return [(name, value)]
    if depth > _DEEPEST_ARGUMENT or not isinstance(value, dict | list):
        return []
    members = value.items() if isinstance(value, dict) else ((name, item) for item in value)
    return [found for key, item in members for found in _strings(item, key, depth + 1)]
