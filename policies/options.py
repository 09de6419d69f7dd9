"""The base of everything that is set in YAML."""

import os
import re
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationInfo, model_validator
from pydantic_core import PydanticCustomError


def suggestion(word: object, known: Iterable[str]) -> str:
    choices = sorted(known)
    if close := get_close_matches(str(word).lower(), choices, n=1):
        return f"did you mean `{close[0]}`?"
    return f"expected one of: {', '.join(choices)}" if choices else "none is defined"


def misplaced(message: str, *below: str | int) -> PydanticCustomError:
    """An error about a key that lies below the value being validated."""
    return PydanticCustomError("config", "{message}", {"message": message, "below": below})


def as_list(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _as_names(value: object) -> object:
    return [name.strip() for name in value.split(",") if name.strip()] if isinstance(value, str) else as_list(value)


def http_url(url: str) -> str:
    parts = urlsplit(url.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise misplaced("must start with http:// or https:// and name a host")
    if parts.username is not None:
        raise misplaced("must not hold a user name or password; send them with `headers`")
    return url.strip()


def beside_config(path: Path | str, info: ValidationInfo) -> Path:
    if re.match(r"\w{2,}:/", str(path)):
        raise misplaced("must be a path, not a URL")
    return Path((info.context or {}).get("folder", ".")) / os.path.expanduser(path)


LocalPath = Annotated[Path, AfterValidator(beside_config)]
Strings = Annotated[tuple[str, ...], BeforeValidator(_as_names)]
"""Names or globs: a list, or one string with commas."""


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys_only(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        for key in value:
            if key not in cls.model_fields:
                raise misplaced(f"unknown key; {suggestion(key, cls.model_fields)}", key)
        return {key: item for key, item in value.items() if item is not None}  # a key left blank has its default
