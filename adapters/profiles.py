"""Finds a model's profile in the built-in table and the user's own."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cache
from importlib.resources import files

import yaml
from pydantic import Field

from gistline.policies.options import Strings
from gistline.policies.profile import Profile


class ProfileRule(Profile):
    match: Strings = Field(description="Model names or globs, in any case. Later entries override earlier ones.")


@cache
def _built_in() -> list[ProfileRule]:
    text = files("gistline.adapters").joinpath("profiles.yaml").read_bytes()
    return [ProfileRule.model_validate(entry) for entry in yaml.safe_load(text)]


class Profiles:
    def __init__(self, own: Sequence[ProfileRule]) -> None:
        self._rules = [*_built_in(), *own]

    def of(self, model: str) -> Profile:
        fields: dict[str, object] = {}
        for rule in self._rules:
            if any(fnmatchcase(model.lower(), pattern.lower()) for pattern in rule.match):
                fields |= rule.model_dump(exclude_unset=True, exclude={"match"})
        return Profile.model_validate(fields)
