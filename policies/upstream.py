"""The one interface: an upstream turns a request into a stream of events. A policy wraps an upstream and is one."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, Protocol, TypeVar, TypeVarTuple

from gistline.policies.conversation import Call, Conversation, Json, Result, Step, Tool
from gistline.policies.edits import Edits
from gistline.policies.memory import Memory
from gistline.policies.pricing import Price, Usage
from gistline.policies.profile import Profile
from gistline.policies.screen import Carrier, Screen

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

_LARGE_REQUEST = 2**20
_MOST_CACHE_MARKS = 4


async def compute(size: int, work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Work on a large request goes to a thread, so that other requests are served meanwhile."""
    return await asyncio.to_thread(work, *arguments) if size > _LARGE_REQUEST else work(*arguments)


class ProxyError(Exception):
    """A failure to report to the client in its own dialect."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code, self.message = status, code, message


@dataclass(slots=True)
class Head:
    """Opens a response."""

    status: int
    headers: list[tuple[bytes, bytes]]
    streamed: bool


@dataclass(slots=True)
class Frame:
    """A server-sent event, or a whole unary body. `data` is its JSON object, if it holds one."""

    raw: bytes
    data: Json | None = None


Finish = Literal["complete", "cut_off", "refused", "failed"]


@dataclass(slots=True)
class Reply:
    """Closes a response: all that the model wrote, whether or not the client sees it."""

    text: str = ""
    reasoning: str = ""
    calls: list[Call] = field(default_factory=list)
    finish: Finish = "failed"
    usage: Usage | None = None
    items: list[Json] = field(default_factory=list)
    """The turn in the dialect's history format."""
    reports_cache: bool = False
    """The usage says how much was cached, if only that it was nothing."""
    cleared_tokens: int = 0
    """That the provider took out of the prompt."""


@dataclass(slots=True)
class Answer:
    """Tells the policies how the client's turn came out, just before its last frames leave."""

    reply: Reply
    screen: Screen
    recalled_chars: int
    """Recalled text that the model read for this turn."""
    follows_failed_recall: bool = False


Event = Head | list[Frame] | Reply | Answer
Events = AsyncGenerator[Event, None]


async def drain(events: Events) -> list[Frame]:
    return [frame async for event in events if isinstance(event, list) for frame in event]


class Upstream(Protocol):
    def send(self, request: "Request") -> Events: ...


class Splicer(Protocol):
    """Joins the responses of one or more upstream rounds into the one response that the client sees."""

    def start_round(self, screen: Screen) -> None: ...

    def feed(self, frames: list[Frame]) -> list[Frame]:
        """The frames that can leave now. Those that would end the response are held."""

    def drop_ending(self) -> list[Frame]:
        """Another round follows: whatever is held and is not part of the ending."""

    def ending(self) -> list[Frame]: ...


class Dialect(Protocol):
    name: ClassVar[str]

    def patch(self, body: Json, conversation: Conversation, edits: Edits) -> Json: ...

    def count_marks(self, body: Json) -> int:
        """The client's own cache breakpoints."""

    def splicer(self, streamed: bool, usage_elsewhere: Usage) -> Splicer: ...

    def text_response(self, body: Json, text: str, usage: Usage) -> list[Frame]:
        """A whole response to `body`, streamed if that asks for a stream."""


@dataclass(slots=True)
class Sampling:
    max_tokens: int
    temperature: float | None = None
    think: bool = False
    limit_field: str = "max_completion_tokens"


class Model(Protocol):
    """A model that a policy can ask for text on behalf of a request."""

    name: str
    """Of its upstream."""

    async def complete(self, request: "Request", prompt: str, sampling: Sampling) -> Reply: ...

    def can_think(self, request: "Request") -> bool: ...

    def input_price(self, request: "Request") -> float:
        """Per million tokens; 0 if unknown."""


@dataclass(slots=True)
class Decision:
    policy: str
    action: str
    reason: str = ""
    result: Result | None = None
    detail: Mapping[str, Any] | None = None


@dataclass(slots=True)
class UpstreamCall:
    """One call made for a client request, as the audit needs it."""

    request: "Request"
    body: Json
    status: int = 0
    reply: Reply = field(default_factory=Reply)


@dataclass(slots=True)
class Journal:
    """All that was done for one client request."""

    decisions: list[Decision] = field(default_factory=list)
    calls: list[UpstreamCall] = field(default_factory=list)
    withheld_output: list[str] = field(default_factory=list)
    """Text that the model wrote for the proxy alone."""
    scorer_tokens: int = 0
    scorer_seconds: float = 0
    cache_hit_rate: float = 1
    """How well the model's cache has hit requests that only grew."""

    @property
    def auxiliary_usage(self) -> Usage:
        """Of the policies' own prompts, as the upstreams reported it."""
        return sum((call.reply.usage for call in self.calls if call.request.auxiliary and call.reply.usage), Usage())


@dataclass(slots=True, frozen=True)
class Target:
    """The model that will answer."""

    upstream: str = ""
    model: str = ""
    profile: Profile = field(default_factory=Profile)
    price: Price | None = None


@dataclass(slots=True)
class Request:
    dialect: Dialect
    body: Json
    conversation: Conversation
    memory: Memory
    raw: bytes | None = None
    """The bytes that came in, while `body` is still what they say."""
    headers: Mapping[str, str] = field(default_factory=dict)
    query: str = ""
    size: int = 0
    """Of the body, in bytes."""
    target: Target = field(default_factory=Target)
    journal: Journal = field(default_factory=Journal)
    edits: Edits = field(default_factory=Edits)
    preview: bool = False
    """Generate nothing."""
    auxiliary: bool = False
    """A policy's own prompt, not a version of the client's request."""

    offers_recall: bool = False
    recall_from: Result | None = None
    """The first result that a policy may shorten. An agent with no tools is told of recall there."""
    searcher: Tool | None = None
    """Set where thinking is bound to the prefix: all is added from the first request, and nothing sent is changed."""
    carrier: Carrier | None = None
    """Where the model is asked to write its conclusion."""
    awaiting_conclusion: list[Result] = field(default_factory=list)
    concluded: set[Step] = field(default_factory=set)
    """Steps whose turn carries a conclusion, which also stands in for whatever was recalled for that turn."""

    _client_marks: int | None = None

    @property
    def profile(self) -> Profile:
        return self.target.profile

    @property
    def client_marks(self) -> int:
        if self._client_marks is None:
            self._client_marks = self.dialect.count_marks(self.body)
        return self._client_marks

    @property
    def asks_for_cache(self) -> bool:
        """Anthropic caches only for a client that sets marks."""
        return self.profile.cache_marks != "cache_control" or self.client_marks > 0

    @property
    def can_mark(self) -> bool:
        """Chat servers differ on `cache_control`, so there it is used only if the client uses it."""
        is_understood = self.asks_for_cache or self.dialect.name == "messages"
        return self.profile.cache_marks is not None and is_understood and self.client_marks < _MOST_CACHE_MARKS

    def wire_body(self) -> Json:
        return self.dialect.patch(self.body, self.conversation, self.edits) if self.edits else self.body

    def shown(self, result: Result) -> str:
        """The result as the model gets it."""
        return self.edits.results.get(result, result.text)

    def offer_recall(self, result: Result | None) -> None:
        results, self.offers_recall = self.conversation.results(), True
        self.recall_from = next((first for first in results if first in (result, self.recall_from)), None)

    def unedited(self) -> "Request":
        return replace(self, edits=Edits())

    def release(self) -> None:
        """Each call points back at its request, and that cycle would keep the bodies until a garbage collection."""
        self.journal.calls.clear()

    def note(self, policy: str, action: str, reason: str = "", result: Result | None = None, **detail: Any) -> None:
        self.journal.decisions.append(Decision(policy, action, reason, result, detail or None))
