"""What policies want changed in a request. The dialect applies it to the original body."""

from dataclasses import dataclass, field

from gistline.policies.conversation import Json, Message, Path, Result, Step, Text

RECALL_TOOL = "gistline_recall"


@dataclass(slots=True)
class HiddenTurn:
    """A turn exactly as the model wrote it, with the proxy's answers to what it asked of the proxy."""

    items: list[Json]
    answers: list[tuple[str, str]] = field(default_factory=list)
    """Call id and text for each call that the proxy served."""
    text_answer: str = ""
    """For a model that asked in text."""

    @staticmethod
    def is_served(tool_name: str) -> bool:
        return tool_name == RECALL_TOOL


@dataclass(slots=True)
class Clearing:
    """Asks the provider to clear the results of these tools, up to the first call with one of those ids."""

    tools: frozenset[str]
    keep_from: frozenset[str]


@dataclass(slots=True)
class CacheMark:
    field: str
    after: list[Message]
    """It goes after the last of these that has a place for it."""


@dataclass(slots=True)
class Edits:
    results: dict[Result, str] = field(default_factory=dict)
    values: dict[Path, str] = field(default_factory=dict)
    """New text for assistant turns, by path."""
    arguments: dict[Path, str] = field(default_factory=dict)
    """New JSON for the arguments of calls, by path."""
    appended: list[tuple[Text, str]] = field(default_factory=list)
    """Text to add at the end of user turns."""
    schemas: dict[Path, Json] = field(default_factory=dict)
    new_tools: list[tuple[str, str, Json]] = field(default_factory=list)
    """Name, description and schema."""
    before_turn: dict[Step, list[HiddenTurn]] = field(default_factory=dict)
    instead_of_turn: dict[Step, HiddenTurn] = field(default_factory=dict)
    cache_mark: CacheMark | None = None
    clearing: Clearing | None = None
    drop_thinking: bool = False
    """Give up thinking that is bound to a prefix which has changed."""

    def __bool__(self) -> bool:
        return any(getattr(self, name) for name in self.__slots__)
