"""Typed, read-only views over a request body. Each dialect builds them; every policy reads them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

Json = dict[str, Any]
Path = tuple[str | int, ...]
"""Where a value sits in the request body."""

Role = Literal["system", "user", "assistant", "tool"]
_JSON_STRING = re.compile(r'"((?:[^"\\]|\\.)*)"\s*(:?)')


def estimate(text: str) -> float:
    """Tokens, at four bytes each. The tokenizer is too slow for the way of a request."""
    return (len(text) if text.isascii() else len(text.encode())) / 4


@dataclass(slots=True)
class Text:
    value: str
    path: Path


@dataclass(slots=True)
class Call:
    id: str
    name: str
    arguments: str
    path: Path = ()
    """Of the arguments; empty for a call whose input is not a JSON object."""

    @property
    def string_values(self) -> list[str]:
        """Those near the start of the arguments, with their escapes."""
        return [value for value, colon in _JSON_STRING.findall(self.arguments[:2000]) if not colon]


@dataclass(slots=True)
class Message:
    """One message, or one whole assistant turn. It covers the history items from `start` up to `end`."""

    role: Role
    start: int
    end: int
    texts: list[Text]
    calls: list[Call] = field(default_factory=list)
    call_id: str = ""
    media: bytes = b""
    """Content that is not text, serialised: it tells conversations apart and is never edited."""
    reasoning: str = ""
    signed: bool = False
    """It holds signed or encrypted thinking."""
    has_reasoning_item: bool = False
    """Signed or not, it has an id, which a history may hold only once."""
    digest: bytes = b""

    @property
    def text(self) -> str:
        return self.texts[0].value if len(self.texts) == 1 else "\n".join(text.value for text in self.texts)


@dataclass(slots=True)
class Tool:
    name: str
    description: str
    schema: Json
    path: Path = ()
    """Of the schema; empty for hosted and free-form tools."""


@dataclass(slots=True, eq=False)
class Result:
    """What a tool returned: a whole tool message, or a span of a user turn for an agent that speaks in text."""

    id: str
    text: str
    call: Call
    source: Text
    start: int
    in_user_turn: bool
    has_media: bool


@dataclass(slots=True, eq=False)
class Step:
    """What the model was given since it last spoke, and what it then said. The last step has no turn yet."""

    inputs: list[Message]
    results: list[Result]
    turn: Message | None
    history: bytes
    """A running hash of everything before the turn."""


@dataclass
class Conversation:
    messages: list[Message]
    tools: list[Tool]
    steps: list[Step] = field(default_factory=list)
    max_output_tokens: int | None = None
    several_choices: bool = False
    structured_output: bool = False
    server_side_history: bool = False
    server_may_drop: bool = False
    """The client lets the provider clear or truncate the history."""
    server_can_clear: bool = False
    """The dialect can ask the provider to clear old results, and the client does not do so itself."""

    @property
    def current(self) -> Step:
        return self.steps[-1]

    @property
    def is_prefill(self) -> bool:
        """The client wrote the start of the reply itself."""
        return len(self.steps) > 1 and not self.current.inputs

    @cached_property
    def functions(self) -> list[Tool]:
        return [tool for tool in self.tools if tool.path]

    @cached_property
    def task(self) -> str:
        return next((message.text for message in self.messages if message.role == "user"), "")

    def is_signed_from(self, step: Step) -> bool:
        """Whether any signed thinking has read the step's results."""
        return any(later.turn and later.turn.signed for later in self.steps[self.steps.index(step) :])

    def client_uses(self, marker: str) -> bool:
        """Whether the prompts or the user's own words hold the marker. Tool output has no say."""
        spoken = sum(message.text.count(marker) for message in self.messages if message.role in ("system", "user"))
        return spoken > 0 and spoken > sum(found.text.count(marker) for found in self.results() if found.in_user_turn)

    def results(self) -> Iterator[Result]:
        for step in self.steps:
            yield from step.results
