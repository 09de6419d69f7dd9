"""What tokens cost."""

from pydantic import Field

from gistline.policies.options import Options
from gistline.policies.upstream import Usage


class Price(Options):
    """US dollars per million tokens."""

    input: float = Field(ge=0, description="US dollars per million tokens, as are the others.")
    output: float = Field(ge=0, description="Thinking included.")
    cache_read: float | None = Field(None, ge=0, description="Default: the input price, which means no cache.")
    cache_write: float | None = Field(None, ge=0, description="Default: the input price.")

    @property
    def read(self) -> float:
        return self.input if self.cache_read is None else self.cache_read

    @property
    def write(self) -> float:
        return self.cache_write or self.input

    def cost(self, usage: Usage) -> float:
        uncached = usage.input * self.input + usage.output * self.output
        return (uncached + usage.cache_read * self.read + usage.cache_write * self.write) / 1e6
