"""Recorded conversations, and an upstream that plays their turns back as a model that follows instructions would."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gistline.adapters import sse, tokens
from gistline.adapters.cache_simulator import CacheSimulator
from gistline.adapters.dialects.base import WireDialect
from gistline.adapters.dialects.chat import CHAT
from gistline.adapters.json_body import parse_object
from gistline.adapters.text_files import InputError, read_records
from gistline.policies.conversation import Conversation, Json, Message
from gistline.policies.pricing import Usage
from gistline.policies.rehearsal import with_conclusion
from gistline.policies.upstream import Events, Head, ProxyError, Request

_JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}


@dataclass(slots=True)
class Recording:
    id: str
    messages: list[Json]
    tools: list[Json]
    tools_rebuilt: bool
    conversation: Conversation
    record: Json

    def requests(self, model: str) -> Iterator[tuple[Json, Message]]:
        """Each request that the agent made, with the turn that it got back."""
        for step in self.conversation.steps:
            if step.turn and step.turn.start:
                body = {"model": model, "messages": self.messages[: step.turn.start]}
                yield ({**body, "tools": self.tools} if self.tools else body), step.turn

    def answers(self, turn: Message) -> list[str]:
        """The gold answers, which the last turn needs."""
        last = next(step.turn for step in reversed(self.conversation.steps) if step.turn)
        given = self.record.get("answer") if turn is last else None
        answers = [str(answer) for answer in (given if isinstance(given, list) else [given]) if answer is not None]
        return [answer for answer in answers if answer.lower() not in ("yes", "no")]


def read_recordings(path: Path) -> Iterator[Recording]:
    for number, (place, record) in enumerate(read_records(path), 1):
        try:
            conversation = CHAT.read(record)
        except ProxyError as error:
            raise InputError(f"{place}: {error.message}") from None
        if any(b'"tool_use_id"' in message.media for message in conversation.messages):
            raise InputError(f"{place}: this run is in Anthropic's Messages format; replay reads Chat Completions")
        tools = record.get("tools") or _rebuild_tools(conversation)
        is_rebuilt = bool(tools) and not record.get("tools")
        yield Recording(str(record.get("id", number)), record["messages"], tools, is_rebuilt, conversation, record)


def read_conclusions(path: Path) -> dict[tuple[str, str, int], str]:
    """By source (a file's name without its ending, or empty for any), run id and the index of the carrying turn."""
    conclusions = {}
    for place, record in read_records(path):
        index = str(record.get("before_message"))
        if "id" not in record or not index.isdecimal() or type(record.get("conclusion")) is not str:
            raise InputError(f"{place}: expected `id`, `before_message` (a number) and `conclusion` (text)")
        conclusions[str(record.get("source") or ""), str(record["id"]), int(index)] = record["conclusion"]
    return conclusions


def _rebuild_tools(conversation: Conversation) -> list[Json]:
    """The smallest schemas that the recorded calls fit."""
    properties: dict[str, Json] = {}
    for message in conversation.messages:
        for call in message.calls:
            known = properties.setdefault(call.name, {})
            for name, value in (parse_object(call.arguments.encode()) or {}).items():
                known.setdefault(name, {"type": _JSON_TYPES.get(type(value), "string")})
    return [
        {"type": "function", "function": {"name": name, "parameters": {"type": "object", "properties": known}}}
        for name, known in properties.items()
    ]


def _marks(body: Json, sent: Conversation) -> list[int]:
    """Unless the mode is explicit, the end of the request is marked too."""
    marked = CHAT.marked_messages(body, sent)
    return marked if marked and "prompt_cache_options" in body else [*marked, len(sent.messages) - 1]


class Playback:
    """Set `cache` before each run, and `turn` and `conclusion` before each request."""

    name = "recording"

    def __init__(self) -> None:
        self.turn = Message("assistant", 0, 0, [])
        self.conclusion = ""
        self.cache = CacheSimulator("none", 0)

    async def respond(self, request: Request, dialect: WireDialect, body: Json) -> Events:
        message, sent = self._message(request), request.conversation if body is request.body else CHAT.read(body)
        output = tokens.count_message(CHAT.read({"messages": [message]}).messages[0])
        usage = (
            Usage(tokens.count_prompt(sent), output=output)
            if request.auxiliary
            else self.cache.request(sent, _marks(body, sent), output)
        )
        counts = {"prompt_tokens_details": {"cached_tokens": 0}}
        CHAT.add_usage(counts, usage)
        yield Head(200, [], streamed=False)
        yield [sse.whole({"choices": [{"index": 0, "message": message, "finish_reason": "stop"}], "usage": counts})]

    async def close(self) -> None:
        pass

    def _message(self, request: Request) -> Json:
        if request.auxiliary:
            return {"role": "assistant", "content": self.conclusion}
        text, calls = with_conclusion(self.turn.text, self.turn.calls, request.carrier, self.conclusion)
        wire_calls = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in calls
        ]
        return {"role": "assistant", "content": text, "tool_calls": wire_calls}
