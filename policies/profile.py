"""What a provider's models need, where they differ."""

from typing import Literal

from pydantic import Field

from gistline.policies.options import Options


class Profile(Options):
    binds_thinking: bool = Field(False, description="Signed thinking is valid only after an unchanged prefix.")
    clears_results: bool = Field(True, description="Where thinking is bound, use the provider's context editing.")
    cache_marks: Literal["cache_control", "prompt_cache_breakpoint"] | None = Field(
        None, description="The field that marks where a cache entry is written. Default: the cache is automatic."
    )
    reasons: bool | None = Field(None, description="It can be asked to think. Default: as LiteLLM's table says.")
    output_limit_field: Literal["max_completion_tokens", "max_tokens"] = Field(
        "max_completion_tokens", description="For gistline's own calls in Chat Completions."
    )
