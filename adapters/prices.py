"""Prices by model name: the user's own, else LiteLLM's table."""

from collections.abc import Mapping
from functools import cache, lru_cache

import msgspec

from gistline.adapters.litellm_files import litellm_file
from gistline.policies.pricing import Price


class _Entry(msgspec.Struct):
    input_cost_per_token: float | None = None
    output_cost_per_token: float | None = None
    cache_read_input_token_cost: float | None = None
    cache_creation_input_token_cost: float | None = None
    supports_reasoning: bool | None = None


@cache
def _table() -> dict[str, _Entry]:
    raw = litellm_file("model_prices_and_context_window_backup.json").read_bytes()
    return msgspec.json.decode(raw, type=dict[str, _Entry])


def _entry(model: str) -> _Entry:
    names = (model, f"gemini/{model}", f"deepseek/{model}", model.removeprefix("openai/").removeprefix("anthropic/"))
    return next((found for name in names if (found := _table().get(name))), _Entry())


def is_listed_as_reasoning(model: str) -> bool:
    return bool(_entry(model).supports_reasoning)


@lru_cache(maxsize=1024)
def _listed(model: str) -> Price | None:
    entry = _entry(model)
    if not entry.input_cost_per_token or entry.output_cost_per_token is None:
        return None

    def per_million(per_token: float | None) -> float | None:
        return round(per_token * 1e6, 6) if per_token else None

    return Price(
        input=per_million(entry.input_cost_per_token) or 0,
        output=per_million(entry.output_cost_per_token) or 0,
        cache_read=per_million(entry.cache_read_input_token_cost),
        cache_write=per_million(entry.cache_creation_input_token_cost),
    )


class Prices:
    def __init__(self, own: Mapping[str, Price]) -> None:
        self._own = own

    def of(self, model: str) -> Price | None:
        return self._own.get(model) or _listed(model)
