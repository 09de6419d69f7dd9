"""The YAML keys of a `litellm` upstream."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from gistline.policies.options import Options, misplaced

_SET_ELSEWHERE = ("model", "api_key", "api_base", "timeout", "stream", "messages", "input")


class LitellmOptions(Options):
    type: Literal["litellm"] = "litellm"
    model: str | None = Field(
        None,
        pattern=r"^([^*]+|[^*/]+/[^*]*\*)$",
        description="Such as `azure/NAME`, or `azure/*` for the request's name there. Default: the request's name.",
    )
    api_key: str | None = Field(None, repr=False, description="Default: what LiteLLM finds in the environment.")
    forward_client_key: bool = Field(False, description="Send the client's key in place of `api_key`.")
    api_base: str | None = Field(None, pattern=r"^https?://", description="Default: the provider's API.")
    timeout: float = Field(1800, gt=0, description="Seconds of silence after which a call fails.")
    params: dict[str, Any] = Field(
        {}, repr=False, description="Further LiteLLM arguments, such as `aws_region_name` or `api_version`."
    )

    @model_validator(mode="after")
    def _each_set_once(self) -> Self:
        if self.api_key and self.forward_client_key:
            raise misplaced("cannot be used with `api_key`", "forward_client_key")
        for key in _SET_ELSEWHERE:
            if key in self.params:
                raise misplaced("does not belong in `params`: the upstream or the request sets it", "params", key)
        return self

    @property
    def fixed_model(self) -> str | None:
        """The model that answers, whatever the request names."""
        return None if (self.model or "").endswith("*") else self.model

    @property
    def can_be_spent(self) -> bool:
        """LiteLLM finds credentials in the environment."""
        return True
