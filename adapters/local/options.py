"""The YAML keys of a `local` upstream."""

import os
from typing import Literal

from pydantic import Field, ValidationInfo, field_validator

from gistline.policies.options import LocalPath, Options, beside_config


class LocalOptions(Options):
    type: Literal["local"] = "local"
    model: str = Field(min_length=1, description="A name on the Hugging Face Hub, or a folder.")
    device: str | None = Field(None, description="Such as `cuda:1`. Default: CUDA, else MPS, else the CPU.")
    dtype: Literal["float32", "bfloat16", "float16"] | None = Field(
        None, description="Default: `float32` on a CPU; elsewhere `bfloat16` if the device has it, else `float16`."
    )
    context_window: int | None = Field(None, gt=0, description="Tokens. Default: the model's own.")
    max_queue: int = Field(32, ge=0, description="Requests that may wait for the model. Further ones get a 429.")
    kv_cache_megabytes: float = Field(2048, ge=0, description="Memory for the KV caches kept between turns.")
    calibration: LocalPath | None = Field(None, description="A file from `gistline calibrate`. Default: by weights.")

    @field_validator("model")
    @classmethod
    def _folder_beside_config(cls, model: str, info: ValidationInfo) -> str:
        folder = beside_config(model, info)
        return str(folder) if os.path.isdir(folder) else model

    @property
    def can_be_spent(self) -> bool:
        return True
