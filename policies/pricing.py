"""What tokens cost."""

from dataclasses import dataclass

from pydantic import Field

from gistline.policies.options import Options


@dataclass(slots=True)
class Usage:
    """Tokens by the class that they are billed in; `input` holds neither cache reads nor cache writes."""

    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    cache_write_1h: int = 0
    """The part of `cache_write` that is kept for an hour, at twice the input price."""

    @property
    def prompt(self) -> int:
        return self.input + self.cache_read + self.cache_write

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*(getattr(self, name) + getattr(other, name) for name in self.__slots__))


class Price(Options):
    """US dollars per million tokens."""

    input: float = Field(ge=0, description="US dollars per million tokens, as are the others.")
    output: float = Field(ge=0, description="Thinking included.")
    cache_read: float | None = Field(None, ge=0, description="Default: the input price, which means no cache.")
    cache_write: float | None = Field(None, ge=0, description="Default: the input price.")

    smallest_cached: int = Field(1024, ge=0, description="Tokens. A shorter prompt is not cached.")
    context_window: int | None = Field(None, gt=0, description="Tokens. Near it, results fold whatever that costs.")

    @property
    def read(self) -> float:
        return self.input if self.cache_read is None else self.cache_read

    @property
    def write(self) -> float:
        return self.cache_write or self.input

    def cost(self, usage: Usage) -> float:
        uncached = usage.input * self.input + usage.output * self.output
        uncached += usage.cache_write_1h * max(0, 2 * self.input - self.write)
        return (uncached + usage.cache_read * self.read + usage.cache_write * self.write) / 1e6
