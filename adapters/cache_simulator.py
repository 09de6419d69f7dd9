"""Simulates a provider's prompt cache over one conversation, at the grain of a message."""

from itertools import accumulate
from typing import Literal, get_args

from gistline.adapters import tokens
from gistline.policies.conversation import Conversation
from gistline.policies.pricing import Usage

CacheModel = Literal["automatic", "intervals", "breakpoints", "units", "worst", "none"]
CACHE_MODELS = get_args(CacheModel)
_INTERVAL = 2048


class CacheSimulator:
    """Nothing expires, and one conversation gains nothing from another."""

    def __init__(self, model: CacheModel, smallest: int) -> None:
        self._model, self._smallest = model, smallest
        self._seen: set[int] = set()
        self._entries: set[int] = set()
        self._last = 0

    def request(self, conversation: Conversation, marks: list[int], output: int) -> Usage:
        """`marks` are the positions of the messages after which a cache entry is asked for."""
        contents = [
            repr(conversation.tools),
            *((m.role, m.text, *(c.arguments for c in m.calls)) for m in conversation.messages),
        ]
        prefixes = list(accumulate(map(hash, contents), lambda before, content: hash((before, content))))
        sizes = list(
            accumulate([tokens.count_tools(conversation.tools), *map(tokens.count_message, conversation.messages)])
        )
        shared = max((at for at, prefix in enumerate(prefixes) if prefix in self._seen), default=None)
        hit_at, written_to = shared, len(prefixes) - 1
        if self._model in ("breakpoints", "units"):
            hit_at = max((at for at, prefix in enumerate(prefixes) if prefix in self._entries), default=None)
            # A unit ends with an input, or where two inputs were seen to part.
            ends = [mark + 1 for mark in marks] if self._model == "breakpoints" else [written_to, shared or 0]
            self._entries.update(prefixes[end] for end in ends if sizes[end] >= self._smallest)
            written_to = max(ends)
        elif self._model == "worst" and shared is not None and self._last not in prefixes:
            hit_at = min(shared, len(conversation.steps[0].inputs))
        self._seen.update(prefixes)
        self._last = prefixes[-1]
        read = 0 if hit_at is None or self._model == "none" else sizes[hit_at]
        if self._model == "intervals":
            read -= read % _INTERVAL
        read *= read >= self._smallest
        is_written = self._model != "none" and sizes[written_to] >= self._smallest
        write = max(0, sizes[written_to] - read) * is_written
        return Usage(sizes[-1] - read - write, read, write, output)
