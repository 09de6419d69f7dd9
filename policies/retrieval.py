"""What ThinkQE needs of a search engine."""

from dataclasses import dataclass
from typing import Protocol


@dataclass(slots=True)
class Passage:
    id: str
    score: float
    text: str


class Retriever(Protocol):
    async def search(self, query: str, original: str, top_k: int) -> list[Passage]:
        """The best first. `query` is `original`, perhaps repeated and expanded; a repeated term must count again."""

    async def identity(self) -> str:
        """Changes when the corpus does, as far as that can be known."""
