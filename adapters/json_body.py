"""Reads and writes JSON bodies, and patches one without changing the original."""

import re
from typing import Any

import msgspec

from gistline.policies.conversation import Json, Path
from gistline.policies.upstream import ProxyError

MAX_DEPTH = 128
MAX_VALUES = 4_000_000

encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode
_ESCAPE = re.compile(rb"\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)", re.IGNORECASE)
_ZERO_PROBABILITY = re.compile(rb'(?<="logprob":) ?-Infinity')  # as Python servers write it


def _load(raw: bytes) -> Any:
    try:
        return _decode(raw)
    except msgspec.DecodeError:
        # A tool that cuts an emoji in two leaves half a surrogate pair. That is valid JSON, which msgspec refuses.
        raw = _ZERO_PROBABILITY.sub(b"-9999.0", raw)
        return _decode(_ESCAPE.sub(lambda escape: rb"\ufffd" if escape[1] else escape[0], raw))


def parse_object(raw: bytes) -> Json | None:
    try:
        value = _load(raw)
    except (ValueError, RecursionError):
        return None
    return value if type(value) is dict else None


def parse_request(raw: bytes) -> Json:
    too_deep = ProxyError(400, "too_deep", f"The request body is nested more than {MAX_DEPTH} levels deep.")
    # Parsed, a small value takes twenty times its bytes. Commas and brackets within strings are counted too.
    if len(raw) > MAX_VALUES and raw.count(b",") + raw.count(b"{") > MAX_VALUES:
        raise ProxyError(413, "too_many_values", f"The request body has more than {MAX_VALUES:,} values.")
    try:
        body = _load(raw)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise ProxyError(400, "invalid_json", f"The request body is not valid JSON: {error}") from None
    if type(body) is not dict:
        raise ProxyError(400, "invalid_request", "The request body must be a JSON object.")
    level: list[Any] = [body]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for node in level
            for child in (node.values() if type(node) is dict else node)
            if type(child) in (dict, list)
        ]
        if not level:
            return body
    raise too_deep


def as_object(value: object) -> Json:
    return value if type(value) is dict else {}


def as_objects(value: object) -> list[Json]:
    return [item for item in value if type(item) is dict] if type(value) is list else []


def as_text(value: object) -> str:
    return value if type(value) is str else ""


def as_count(value: object) -> int:
    return value if type(value) is int and value > 0 else 0


def without_none(**fields: object) -> Json:
    return {key: value for key, value in fields.items() if value is not None}


class Draft:
    """A body whose containers are copied when they are first written to."""

    def __init__(self, body: Json) -> None:
        self.body = dict(body)
        self._own = {id(self.body): self.body}

    def at(self, path: Path) -> Any:
        """The container at `path`, safe to change."""
        node: Any = self.body
        for key in path:
            child = node[key]
            if id(child) not in self._own:
                child = node[key] = child.copy()
                self._own[id(child)] = child
            node = child
        return node

    def set(self, path: Path, value: object) -> None:
        self.at(path[:-1])[path[-1]] = value

    def set_text(self, path: Path, text: str) -> None:
        """A list of text parts becomes one part, which keeps their other fields, such as cache marks."""
        parent, key = self.at(path[:-1]), path[-1]
        if type(parent[key]) is list:
            fields = {name: value for part in parent[key] for name, value in part.items()}
            parent[key] = [{**fields, "text": text}]
        else:
            parent[key] = text
