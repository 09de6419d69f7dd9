"""Agents resend their history, so what is worked out from a text is kept, within a bound on the texts' total size."""

from collections.abc import Callable, Hashable
from functools import wraps
from typing import TypeVar, TypeVarTuple

T = TypeVar("T")
Rest = TypeVarTuple("Rest")
_CHARS_PER_GENERATION = 2_000_000
_CHARS_PER_ENTRY = 500


def cached_by_text(work: Callable[[str, *Rest], T]) -> Callable[[str, *Rest], T]:
    """When the young generation is full it becomes the old one, whose entries survive only if they are used again."""
    young: dict[Hashable, T] = {}
    old: dict[Hashable, T] = {}
    size = 0

    @wraps(work)
    def cached(text: str, /, *rest: *Rest) -> T:
        nonlocal young, old, size
        try:
            return young[key := (text, *rest)]
        except KeyError:
            value = earlier[key] if key in (earlier := old) else work(text, *rest)
        if size > _CHARS_PER_GENERATION:
            young, old, size = {}, young, 0
        young[key] = value
        size += len(text) + _CHARS_PER_ENTRY
        return value

    return cached
