"""What LiteLLM's table says of a model: its price, and whether it reasons."""

from functools import cache

import msgspec

from gistline.adapters.litellm_files import litellm_file
from gistline.policies.pricing import Price

_LISTED_WITHOUT_PREFIX = ("openai", "anthropic", "bedrock", "vertex_ai")


class _Entry(msgspec.Struct):
    input_cost_per_token: float | None = None
    output_cost_per_token: float | None = None
    cache_read_input_token_cost: float | None = None
    cache_creation_input_token_cost: float | None = None
    prompt_cache_min_tokens: float = 1024
    max_input_tokens: float | None = None
    supports_reasoning: bool | None = None


@cache
def table() -> dict[str, msgspec.Raw]:
    raw = litellm_file("model_prices_and_context_window_backup.json").read_bytes()
    return msgspec.json.decode(raw, type=dict[str, msgspec.Raw])


def _entry(model: str) -> _Entry:
    vendor, _, bare = model.partition("/")
    names = (model, f"gemini/{model}", f"deepseek/{model}", bare if vendor in _LISTED_WITHOUT_PREFIX else model)
    try:
        return msgspec.json.decode(next((table()[name] for name in names if name in table()), b"{}"), type=_Entry)
    except msgspec.ValidationError:  # the table holds notes as well as models
        return _Entry()


def is_listed_as_reasoning(model: str) -> bool:
    return bool(_entry(model).supports_reasoning)


def listed_price(model: str) -> Price | None:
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
        smallest_cached=int(entry.prompt_cache_min_tokens),
        context_window=int(entry.max_input_tokens or 0) or None,
    )
