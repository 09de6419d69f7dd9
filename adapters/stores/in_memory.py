"""A store that lasts as long as the process, for replays."""

from collections.abc import Mapping, Sequence


class InMemoryStore:
    def __init__(self) -> None:
        self._rows: dict[bytes, list[bytes]] = {}

    async def read(self, keys: Sequence[bytes]) -> Mapping[bytes, Sequence[bytes]]:
        return {key: self._rows[key] for key in keys if key in self._rows}

    async def append(self, rows: Sequence[tuple[bytes, bytes]]) -> None:
        for key, value in rows:
            self._rows.setdefault(key, []).append(value)

    async def close(self) -> None:
        self._rows.clear()
