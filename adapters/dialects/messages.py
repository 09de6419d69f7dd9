"""Anthropic's Messages: requests and unary responses."""

from collections.abc import Mapping
from secrets import token_hex
from typing import Any

from gistline.adapters import sse
from gistline.adapters.dialects.base import ReplyReader, WireDialect, add_message, objects_at, string_at, wrong_shape
from gistline.adapters.dialects.messages_reply import MessagesReader, add_messages_usage
from gistline.adapters.dialects.messages_stream import MessagesSplicer, hide_clearing
from gistline.adapters.json_body import (
    Draft,
    as_count,
    as_object,
    as_objects,
    as_text,
    encode,
    parse_object,
    without_none,
)
from gistline.policies.conversation import Call, Conversation, Json, Message, Path, Role, Step, Text, Tool
from gistline.policies.edits import Clearing, Edits, HiddenTurn
from gistline.policies.pricing import Usage
from gistline.policies.screen import Screen
from gistline.policies.upstream import Frame, ProxyError, Sampling, Splicer

_ROLES: dict[str, Role] = {"assistant": "assistant", "system": "system"}
_THINKING = ("thinking", "redacted_thinking")
_CLEAR_RESULTS = "clear_tool_uses_20250919"
_CLEARING_BETA, _BINDING_BETA = "context-management-2025-06-27", "thinking-binding-controls-2026-08-01"
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
}


class Messages(WireDialect):
    name = "messages"
    endpoint = "messages"
    history_key = "messages"

    def read_messages(self, body: Json) -> Conversation:
        system, _ = self.read_content(body.get("system"), ("system",), as_one=False)
        messages = [Message("system", 0, 0, system)] if system else []
        items = objects_at(body.get("messages"), ("messages",))
        if not items:
            raise wrong_shape(("messages",), "a list with at least one message")
        for index, item in enumerate(items):
            role = _ROLES.get(string_at(item.get("role"), ("messages", index, "role")), "user")
            for message in self._read_message(role, item.get("content"), index):
                add_message(messages, message)
        tools = [_read_tool(tool, index) for index, tool in enumerate(objects_at(body.get("tools") or [], ("tools",)))]
        own_edits = [
            as_text(edit.get("type")) for edit in as_objects(as_object(body.get("context_management")).get("edits"))
        ]
        return Conversation(
            messages,
            tools,
            max_output_tokens=as_count(body.get("max_tokens")) or None,
            structured_output=bool(body.get("output_format") or as_object(body.get("output_config")).get("format")),
            server_may_drop=any(not kind.startswith("clear_thinking") for kind in own_edits),
            server_can_clear=not any(kind.startswith("clear_tool_uses") for kind in own_edits),
        )

    def _read_message(self, role: Role, content: Any, index: int) -> list[Message]:
        path = ("messages", index, "content")
        if type(content) is not list:
            return [Message(role, index, index + 1, self.read_content(content, path, as_one=False)[0])]
        own, results = Message(role, index, index + 1, []), []
        for at, block in enumerate(objects_at(content, path)):
            kind, name = block.get("type"), as_text(block.get("name"))
            if kind == "text":
                own.texts.append(Text(string_at(block.get("text"), (*path, at, "text")), (*path, at, "text")))
            elif kind == "tool_result":
                texts, media = self.read_content(block.get("content"), (*path, at, "content"), as_one=True)
                call_id = as_text(block.get("tool_use_id"))
                results.append(Message("tool", index, index + 1, texts, call_id=call_id, media=media))
            elif kind == "tool_use":
                arguments = encode(block.get("input") or {}).decode()
                own.calls.append(Call(as_text(block.get("id")), name, arguments, (*path, at, "input")))
            elif kind in _THINKING:
                own.reasoning, own.signed = own.reasoning + as_text(block.get("thinking")), True
            elif role != "assistant":
                own.media += self.without_cache_marks(block)
        return [*results, own] if own.texts or own.media or not results else results

    def reader(self) -> ReplyReader:
        return MessagesReader()

    def stream_splicer(self, earlier_usage: Json) -> Splicer:
        return MessagesSplicer(earlier_usage)

    def screen_whole(self, data: Json, screen: Screen) -> None:
        shown = []
        for block in as_objects(data.get("content")):
            if block.get("type") == "text" and (text := as_text(block.get("text"))):
                block["text"] = screen.whole_text(text, cut_off=data.get("stop_reason") == "max_tokens")
                if not block["text"]:
                    continue
            elif block.get("type") == "tool_use":
                if screen.hides(name := as_text(block.get("name"))):
                    continue
                visible = screen.whole_call(as_text(block.get("id")), name, encode(block.get("input")).decode())
                block["input"] = parse_object(visible.encode()) or {}
            shown.append(block)
        data["content"] = shown
        hide_clearing(data, screen)

    def add_usage(self, usage: Json, extra: Usage) -> None:
        add_messages_usage(usage, extra)

    def prompt_body(self, model: str, prompt: str, sampling: Sampling) -> Json:
        return without_none(
            model=model,
            messages=[{"role": "user", "content": prompt}],
            max_tokens=sampling.max_tokens,
            temperature=None if sampling.temperature is None else min(sampling.temperature, 1),
            thinking={"type": "adaptive"} if sampling.think else None,
        )

    def text_response(self, body: Json, text: str, usage: Usage) -> list[Frame]:
        counts, ending = {"input_tokens": 0, "output_tokens": 0}, {"stop_reason": "end_turn", "stop_sequence": None}
        add_messages_usage(counts, usage)
        message = {"id": f"msg_{token_hex(12)}", "type": "message", "role": "assistant", "model": body["model"]}
        if body.get("stream") is not True:
            return [sse.whole({**message, "content": [{"type": "text", "text": text}], **ending, "usage": counts})]
        return [
            sse.event("message_start", message={**message, "content": [], **dict.fromkeys(ending), "usage": counts}),
            sse.event("content_block_start", index=0, content_block={"type": "text", "text": ""}),
            sse.event("content_block_delta", index=0, delta={"type": "text_delta", "text": text}),
            sse.event("content_block_stop", index=0),
            sse.event("message_delta", delta=ending, usage=counts),
            sse.event("message_stop"),
        ]

    def error_body(self, error: ProxyError) -> Json:
        kind = _ERROR_TYPES.get(error.status) or ("invalid_request_error" if error.status < 500 else "api_error")
        return {"type": "error", "error": {"type": kind, "message": error.message, "code": error.code}}

    def error_frame(self, error: ProxyError) -> Frame:
        return sse.frame(self.error_body(error), "error")

    def tool_definition(self, name: str, description: str, schema: Json, others: list[Json]) -> Json:
        return {"name": name, "description": description, "input_schema": schema}

    def set_arguments(self, draft: Draft, path: Path, arguments: str) -> None:
        if (value := parse_object(arguments.encode())) is not None:
            draft.set(path, value)

    def answer_items(self, answers: list[tuple[str, str]]) -> list[Json]:
        blocks = [{"type": "tool_result", "tool_use_id": call_id, "content": text} for call_id, text in answers]
        return [{"role": "user", "content": blocks}]

    def replace_turn(self, history: list[Json], turn: Message, following: Step, original: HiddenTurn) -> None:
        blocks, places = self.with_client_ids(original.items[0]["content"], turn, "id", _call_name)
        theirs = [block for item in history[turn.start : turn.end] for block in as_objects(item.get("content"))]
        if blocks and (marks := [block["cache_control"] for block in theirs if "cache_control" in block]):
            blocks[-1] = {**blocks[-1], "cache_control": marks[-1]}
        if original.answers and turn.end < len(history):
            (answers,), given = self.answer_items(original.answers), history[turn.end]
            content = as_objects(given["content"])
            self.insert_answers(content, 0, following, zip(places, answers["content"], strict=True))
            history[turn.end] = {**given, "content": content}
        history[turn.start : turn.end] = [{"role": "assistant", "content": blocks}]

    def patch(self, body: Json, conversation: Conversation, edits: Edits) -> Json:
        patched = super().patch(body, conversation, edits)
        if "" in edits.values.values():  # an empty text block is refused
            patched["messages"] = [_without_empty_text(message) for message in patched["messages"]]
        if edits.clearing:
            management = as_object(patched.get("context_management"))
            clearing = _clearing_edit(patched["messages"], edits.clearing)
            patched["context_management"] = {**management, "edits": [*as_objects(management.get("edits")), clearing]}
        return patched

    def drop_thinking(self, draft: Draft) -> None:
        """The provider drops only the blocks that no longer fit their prefix."""
        thinking = as_object(draft.body.get("thinking")) or {"type": "adaptive"}
        if thinking.get("type") != "disabled":
            draft.body["thinking"] = {**thinking, "block_binding": {"prefix_mismatch_behavior": "drop_block"}}

    def headers_for(self, headers: Mapping[str, str], edits: Edits) -> Mapping[str, str]:
        needed = [
            beta for beta, used in ((_CLEARING_BETA, edits.clearing), (_BINDING_BETA, edits.drop_thinking)) if used
        ]
        given = [beta.strip() for beta in headers.get("anthropic-beta", "").split(",") if beta.strip()]
        return {**headers, "anthropic-beta": ",".join(dict.fromkeys(given + needed))} if needed else headers


def _call_name(block: Json) -> str | None:
    return as_text(block.get("name")) if block.get("type") == "tool_use" else None


def _read_tool(tool: Json, index: int) -> Tool:
    path = ("tools", index, "input_schema") if "input_schema" in tool and not tool.get("input_examples") else ()
    return Tool(as_text(tool.get("name")), as_text(tool.get("description")), as_object(tool.get("input_schema")), path)


def _without_empty_text(message: Json) -> Json:
    kept = [block for block in as_objects(message.get("content")) if block.get("text") != ""]
    return {**message, "content": kept} if kept else message


def _clearing_edit(history: list[Json], clearing: Clearing) -> Json:
    """The provider keeps the latest so many uses, so hidden and hosted ones are counted too."""
    blocks = (block for message in history for block in as_objects(message.get("content")))
    uses = [block for block in blocks if as_text(block.get("type")).endswith("tool_use")]
    kept = (at for at, use in enumerate(uses) if use.get("id") in clearing.keep_from)
    first_kept = next(kept, 0) if clearing.keep_from else len(uses) - 1
    return {
        "type": _CLEAR_RESULTS,
        "trigger": {"type": "tool_uses", "value": 1},
        "keep": {"type": "tool_uses", "value": len(uses) - first_kept},
        "exclude_tools": sorted({as_text(use.get("name")) for use in uses} - clearing.tools),
    }


MESSAGES = Messages()
