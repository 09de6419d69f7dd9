"""What the dialects share."""

import hashlib
import json
from dataclasses import dataclass, field
from secrets import token_hex

INPUT_TOKENS, OUTPUT_TOKENS = 100, 10


@dataclass
class Say:
    """A model's turn. A call is a name and its arguments, as an object or as raw text."""

    text: str = ""
    calls: list = field(default_factory=list)
    cut_off: bool = False
    thinking: str = ""
    call_id: str = ""
    """The same id for every call, as some servers give, as far as the dialect allows."""

    def wire_calls(self):
        return [
            (self.call_id or f"call_{token_hex(6)}", name, raw if isinstance(raw, str) else json.dumps(raw))
            for name, raw in self.calls
        ]

    def stop_in(self, stops):
        found = [stop for stop in ([stops] if isinstance(stops, str) else stops or []) if stop in self.text]
        return min(found, key=self.text.index, default=None)

    def until(self, stops):
        stop = self.stop_in(stops)
        return self.text.partition(stop)[0] if stop else self.text


@dataclass
class Seen:
    """A request as the model sees it."""

    tools: dict
    turns: list
    """Role and text, where the roles are system, user, assistant, thinking, call and result."""

    def of(self, role):
        return [text for kind, text in self.turns if kind == role]

    @property
    def results(self):
        return self.of("result")

    @property
    def text(self):
        return "\n".join(text for _, text in self.turns)


def text_of(content):
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content or [])


def pieces(text, random):
    position = 0
    while position < len(text):
        size = random.choice((1, 1, 2, 3, 5, 9, 40))
        yield text[position : position + size]
        position += size


def check_schema(schema, strict, all_required=True):
    properties = schema.get("properties", {})
    assert set(schema.get("required", [])) <= set(properties), "`required` names an unknown property"
    if strict and all_required:
        assert set(schema.get("required", [])) == set(properties), "a strict schema must require every property"
    if strict:
        assert schema.get("additionalProperties") is False, "a strict schema must be closed"
    for inner in [*properties.values(), *schema.get("$defs", {}).values()]:
        if "properties" in inner:
            check_schema(inner, strict, all_required)


def check_fields(body, foreign):
    assert body.get("tools") != [], "`tools` is empty"
    assert not (unknown := set(foreign) & set(body)), f"Unknown parameter: {sorted(unknown)}"


def check_names(names):
    assert len(set(names)) == len(names), "Tool names must be unique."


def digest(*values):
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def named_events(events, random):
    end = random.choice(("\n", "\r\n"))
    return "".join(f"event: {event['type']}{end}data: {json.dumps(event)}{end}{end}" for event in events).encode()


class Wire:
    """`check` raises AssertionError with the provider's message, and `error` makes the body of its 400."""

    def __init__(self, headers=None):
        headers = headers or {}
        betas = f"{headers.get('anthropic-beta', '')},{headers.get('x-anthropic-beta', '')}"
        self.betas = {beta.strip() for beta in betas.split(",")}

    def error(self, message):
        return {"error": {"message": message, "type": "invalid_request_error", "param": None, "code": None}}
