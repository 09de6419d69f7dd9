"""A store that lasts as long as the process, for replays."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from gistline.policies.memory import Counts


class InMemoryStore:
    def __init__(self) -> None:
        self._rows: dict[bytes, list[bytes]] = {}
        self._counts: dict[bytes, Counter[int]] = defaultdict(Counter)

    async def read(self, keys: Sequence[bytes]) -> Mapping[bytes, Sequence[bytes]]:
        return {key: self._rows[key] for key in keys if key in self._rows}

    async def append(self, rows: Sequence[tuple[bytes, bytes]]) -> None:
        for key, value in rows:
            self._rows.setdefault(key, []).append(value)

    async def counts(self, keys: Sequence[bytes]) -> Sequence[Counts]:
        return [dict(self._counts[key]) for key in keys]

    async def count(self, additions: Mapping[bytes, Counts]) -> None:
        for key, counts in additions.items():
            self._counts[key].update(counts)

    async def close(self) -> None:
        self._rows.clear()
