"""A corpus as it is set in YAML."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from platformdirs import user_cache_path
from pydantic import BeforeValidator, Field, JsonValue, ValidationInfo, field_validator, model_validator

from gistline.adapters import json_body
from gistline.policies.options import LocalPath, Options, http_url, misplaced, suggestion

PLACEHOLDER = re.compile(r"\{(\w+)\}")
QUERY_FORMS = ("query", "keywords", "weighted")
PLACEHOLDERS = (*QUERY_FORMS, "top_k")


class FileCorpus(Options):
    path: LocalPath = Field(description="A JSONL, CSV or TSV file, or a folder of `.txt` and `.md` files.")
    id_column: str | None = Field(None, description="The column or key of the id, if it has an unusual name.")
    text_column: str | None = Field(None, description="The column or key of the text, if it has an unusual name.")
    k1: float = Field(0.9, ge=0, description="BM25: how long a term's repeats in a passage keep adding to its score.")
    b: float = Field(0.4, ge=0, le=1, description="BM25: how much a long passage is marked down.")
    index: LocalPath = Field(
        default_factory=lambda: user_cache_path("gistline") / "indexes",
        description="The folder that holds indexes. Default: the user's cache folder.",
    )


class HttpCorpus(Options):
    url: str = Field(description="The search endpoint.")
    method: Literal["GET", "POST"] | None = Field(None, description="Default: POST with a `body`, else GET.")
    headers: dict[str, str] = Field({}, repr=False, description="Sent with each search.")
    params: dict[str, str | bool] = Field(
        {}, repr=False, description="URL parameters. Values may hold `{query}`, `{keywords}`, `{weighted}`, `{top_k}`."
    )
    body: dict[str, JsonValue] | None = Field(None, repr=False, description="A JSON body, with the same placeholders.")
    hits: str = Field("hits", description="The dotted path to the list of hits; empty if the response is that list.")
    id: str = Field("id", description="The dotted path to the id within a hit.")
    title: str | None = Field(None, description="The dotted path to a title, which is put before the text.")
    text: str = Field("text", description="The dotted path to the text within a hit.")
    score: str | None = Field(None, description="The dotted path to the score within a hit. Default: 1 / rank.")
    timeout: float = Field(30, gt=0, description="Seconds after which a search fails.")

    @field_validator("url")
    @classmethod
    def _fixed_http_url(cls, url: str) -> str:
        url = http_url(url)
        if PLACEHOLDER.search(url):
            raise misplaced("must not hold a placeholder; put it in `params`")
        return url

    @field_validator("method", mode="before")
    @classmethod
    def _in_any_case(cls, method: object) -> object:
        return method.upper() if isinstance(method, str) else method

    @field_validator("headers")
    @classmethod
    def _can_be_sent(cls, headers: dict[str, str]) -> dict[str, str]:
        headers = {name.strip(): value.strip() for name, value in headers.items()}
        for name, value in headers.items():
            if not re.fullmatch(r"[\w.-]+", name, re.ASCII) or not re.fullmatch(r"[ -~]+", value):
                raise misplaced("must be a header name with one line of ASCII text", name)
            if set(PLACEHOLDER.findall(value)) & set(PLACEHOLDERS):
                raise misplaced("must not hold a placeholder; put it in `params` or `body`", name)
        return headers

    @field_validator("params", "body", mode="before")
    @classmethod
    def _placeholders_are_quoted(cls, template: object) -> object:
        # YAML reads a bare {query} as a mapping.
        if bare := re.search(rf"\{{'({'|'.join(PLACEHOLDERS)})': None\}}", repr(template)):
            raise misplaced(f'put quotes around "{{{bare[1]}}}"')
        return template

    @model_validator(mode="after")
    def _sends_the_query(self) -> Self:
        used = set()
        for key in ("params", "body"):
            for name in PLACEHOLDER.findall(json_body.encode(getattr(self, key)).decode()):
                if name not in PLACEHOLDERS:
                    raise misplaced(f"unknown placeholder `{{{name}}}`; {suggestion(name, PLACEHOLDERS)}", key)
                used.add(name)
        if used.isdisjoint(QUERY_FORMS):
            raise misplaced("`params` or `body` must hold `{query}`, `{keywords}` or `{weighted}`")
        return self


def _by_source(value: Any, info: ValidationInfo) -> Any:
    if isinstance(value, FileCorpus | HttpCorpus):
        return value
    value = {"path": value} if isinstance(value, str | Path) else value
    if not isinstance(value, dict):
        raise misplaced("must be a path, or a mapping with `path` or `url`")
    if ("path" in value) != ("url" in value):
        return (FileCorpus if "path" in value else HttpCorpus).model_validate(value, context=info.context)
    known = {*FileCorpus.model_fields, *HttpCorpus.model_fields}
    for key in value:
        if key not in known:
            raise misplaced(f"unknown key; {suggestion(key, known)}", key)
    raise misplaced("needs either `path`, for files, or `url`, for a search server")


CorpusOptions = Annotated[FileCorpus | HttpCorpus, BeforeValidator(_by_source)]
