"""OpenAI's Chat Completions: requests and unary responses."""

import time
from secrets import token_hex
from typing import Any

from gistline.adapters import sse
from gistline.adapters.dialects.base import (
    SIGNED_LISTS,
    ReplyReader,
    WireDialect,
    add_message,
    objects_at,
    string_at,
    wrong_shape,
)
from gistline.adapters.dialects.chat_reply import ChatReader, add_chat_usage
from gistline.adapters.dialects.chat_stream import ChatSplicer, screen_content
from gistline.adapters.json_body import as_count, as_object, as_objects, as_text, encode, without_none
from gistline.policies.conversation import Call, Conversation, Json, Message, Path, Role, Step, Tool
from gistline.policies.edits import HiddenTurn
from gistline.policies.pricing import Usage
from gistline.policies.screen import Screen
from gistline.policies.upstream import Frame, Sampling, Splicer

_COUNTS = ("prompt_tokens", "completion_tokens", "total_tokens")
_ROLES: dict[str, Role] = {"system": "system", "developer": "system", "assistant": "assistant", "tool": "tool"}


class Chat(WireDialect):
    name = "chat"
    endpoint = "chat/completions"
    history_key = "messages"

    def read_messages(self, body: Json) -> Conversation:
        messages: list[Message] = []
        items = objects_at(body.get("messages"), ("messages",))
        if not items:
            raise wrong_shape(("messages",), "a list with at least one message")
        for index, item in enumerate(items):
            role = _ROLES.get(string_at(item.get("role"), ("messages", index, "role")), "user")
            texts, media = self.read_content(item.get("content"), ("messages", index, "content"), role == "tool")
            message = Message(role, index, index + 1, texts, call_id=as_text(item.get("tool_call_id")), media=media)
            if role == "assistant":
                message.media = b""  # thinking parts, which clients keep or drop as they please
                message.calls = _read_calls(item.get("tool_calls"), ("messages", index, "tool_calls"))
                message.reasoning = as_text(item.get("reasoning_content"))
                message.signed = any(map(item.get, SIGNED_LISTS))
            add_message(messages, message)
        tools = [_read_tool(tool, index) for index, tool in enumerate(objects_at(body.get("tools") or [], ("tools",)))]
        return Conversation(
            messages,
            tools,
            max_output_tokens=as_count(body.get("max_completion_tokens") or body.get("max_tokens")) or None,
            several_choices=as_count(body.get("n")) > 1,
            structured_output=as_object(body.get("response_format")).get("type") not in (None, "text"),
        )

    def reader(self) -> ReplyReader:
        return ChatReader()

    def stream_splicer(self, earlier_usage: Json) -> Splicer:
        return ChatSplicer(earlier_usage)

    def screen_whole(self, data: Json, screen: Screen) -> None:
        choices = as_objects(data.get("choices"))
        if len(choices) != 1:
            return
        choice, message = choices[0], as_object(choices[0].get("message"))
        screen_content(choice, message, screen, is_last=True)
        calls = as_objects(message.get("tool_calls"))
        shown = [call for call in calls if not screen.hides(as_text(as_object(call.get("function")).get("name")))]
        for number, call in enumerate(shown):
            function = as_object(call.get("function"))
            arguments = function.get("arguments")
            text = arguments if type(arguments) is str else encode(arguments).decode()
            visible = screen.whole_call(as_text(call.get("id")), as_text(function.get("name")), text)
            if visible != text:
                function["arguments"] = visible
            if "index" in call:
                call["index"] = number
        if len(shown) != len(calls):
            message["tool_calls"] = shown or None

    def add_usage(self, usage: Json, extra: Usage) -> None:
        add_chat_usage(usage, extra)

    def prompt_body(self, model: str, prompt: str, sampling: Sampling) -> Json:
        return without_none(
            model=model,
            messages=[{"role": "user", "content": prompt}],
            **{sampling.limit_field: sampling.max_tokens},
            temperature=sampling.temperature,
            reasoning_effort="medium" if sampling.think else None,
        )

    def text_response(self, body: Json, text: str, usage: Usage) -> list[Frame]:
        envelope = {"id": f"chatcmpl-{token_hex(12)}", "created": int(time.time()), "model": body["model"]}
        message, counts = {"role": "assistant", "content": text}, dict.fromkeys(_COUNTS, 0)
        add_chat_usage(counts, usage)
        if body.get("stream") is not True:
            choice = {"index": 0, "message": message, "finish_reason": "stop"}
            return [sse.whole({**envelope, "object": "chat.completion", "choices": [choice], "usage": counts})]
        chunks: list[Json] = [
            {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}
            for delta, reason in ((message, None), ({}, "stop"))
        ]
        if as_object(body.get("stream_options")).get("include_usage"):
            chunks.append({"choices": [], "usage": counts})
        return [*(sse.frame({**envelope, "object": "chat.completion.chunk", **chunk}) for chunk in chunks), sse.DONE]

    def tool_definition(self, name: str, description: str, schema: Json, others: list[Json]) -> Json:
        function: Json = {"name": name, "description": description, "parameters": schema}
        if any(as_object(tool.get("function")).get("strict") for tool in others):
            function["strict"] = True  # some servers want all tools strict or none
        return {"type": "function", "function": function}

    def answer_items(self, answers: list[tuple[str, str]]) -> list[Json]:
        return [{"role": "tool", "tool_call_id": call_id, "content": text} for call_id, text in answers]

    def replace_turn(self, history: list[Json], turn: Message, following: Step, original: HiddenTurn) -> None:
        (message,) = original.items
        calls, places = self.with_client_ids(
            message.get("tool_calls", []), turn, "id", lambda call: call["function"]["name"]
        )
        self.insert_answers(history, turn.end, following, zip(places, self.answer_items(original.answers), strict=True))
        history[turn.start : turn.end] = [{**message, "tool_calls": calls} if calls else message]


def _read_calls(value: Any, path: Path) -> list[Call]:
    calls = []
    for index, call in enumerate(objects_at(value or [], path)):
        function = as_object(call.get("function") or call.get("custom"))
        arguments = function.get("arguments")
        if type(arguments) is str:
            place: Path = (*path, index, "function", "arguments")
        else:
            arguments, place = encode(function.get("input", arguments)).decode(), ()
        calls.append(Call(as_text(call.get("id")), as_text(function.get("name")), arguments, place))
    return calls


def _read_tool(tool: Json, index: int) -> Tool:
    function = as_object(tool.get("function") or tool.get("custom"))
    path = ("tools", index, "function", "parameters") if type(tool.get("function")) is dict else ()
    name, description = as_text(function.get("name")), as_text(function.get("description"))
    return Tool(name, description, as_object(function.get("parameters")), path)


CHAT = Chat()
