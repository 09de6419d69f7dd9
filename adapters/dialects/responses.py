"""OpenAI's Responses: requests and unary responses."""

import time
from secrets import token_hex

from gistline.adapters import sse
from gistline.adapters.dialects.base import ReplyReader, WireDialect, add_message, objects_at
from gistline.adapters.dialects.responses_reply import ResponsesReader, add_responses_usage
from gistline.adapters.dialects.responses_stream import ResponsesSplicer, hide_added_tools, screen_item
from gistline.adapters.json_body import as_count, as_object, as_objects, as_text, encode, without_none
from gistline.policies.conversation import Call, Conversation, Json, Message, Role, Step, Text, Tool
from gistline.policies.edits import HiddenTurn
from gistline.policies.pricing import Usage
from gistline.policies.screen import Screen
from gistline.policies.upstream import Frame, ProxyError, Sampling, Splicer

_ROLES: dict[str, Role] = {"system": "system", "developer": "system", "assistant": "assistant"}
_HELD_BY_THE_SERVER = ("previous_response_id", "conversation", "prompt", "background")
_CALLS = ("function_call", "custom_tool_call")


class Responses(WireDialect):
    name = "responses"
    endpoint = "responses"
    history_key = "input"
    text_types = ("input_text", "output_text", "text")

    def read_messages(self, body: Json) -> Conversation:
        instructions, given = as_text(body.get("instructions")), body.get("input")
        messages = [Message("system", 0, 0, [Text(instructions, ("instructions",))])] if instructions else []
        items = [] if given is None or type(given) is str else objects_at(given, ("input",), "a string or a list")
        if type(given) is str:
            messages.append(Message("user", 0, 1, [Text(given, ("input",))]))
        for index, item in enumerate(items):
            add_message(messages, self._read_item(item, index))
        has_reference = any(item.get("type") == "item_reference" or item.keys() == {"id"} for item in items)
        return Conversation(
            messages,
            [_read_tool(tool, index) for index, tool in enumerate(objects_at(body.get("tools") or [], ("tools",)))],
            max_output_tokens=as_count(body.get("max_output_tokens")) or None,
            structured_output=as_object(as_object(body.get("text")).get("format")).get("type") not in (None, "text"),
            server_may_drop=body.get("truncation") == "auto" or bool(body.get("context_management")),
            server_side_history=has_reference or any(map(body.get, _HELD_BY_THE_SERVER)),
        )

    def _read_item(self, item: Json, index: int) -> Message:
        kind, call_id = as_text(item.get("type")) or "message", as_text(item.get("call_id"))
        message = Message("assistant", index, index + 1, [])
        if kind == "message":
            message.role = _ROLES.get(as_text(item.get("role")), "user")
            message.texts, media = self.read_content(item.get("content"), ("input", index, "content"), as_one=False)
            message.media = b"" if message.role == "assistant" else media
        elif kind in _CALLS:
            is_json = type(arguments := item.get("arguments")) is str
            text = as_text(arguments) if is_json else encode(item.get("input", arguments)).decode()
            path = ("input", index, "arguments") if is_json else ()
            message.calls = [Call(call_id, as_text(item.get("name")), text, path)]
        elif kind.removesuffix("_output") in _CALLS and type(item.get("output")) is not dict:
            message.role, message.call_id = "tool", call_id
            message.texts, message.media = self.read_content(
                item.get("output"), ("input", index, "output"), as_one=True
            )
        elif kind == "reasoning":
            message.reasoning = "".join(as_text(part.get("text")) for part in as_objects(item.get("content")))
            message.signed = bool(item.get("encrypted_content") or item.get("signature"))
            message.has_reasoning_item = True
        elif not kind.endswith(("_call", "mcp_list_tools", "mcp_approval_request")):
            message.role, message.media = "user", self.without_cache_marks(item)
        return message

    def reader(self) -> ReplyReader:
        return ResponsesReader()

    def stream_splicer(self, earlier_usage: Json) -> Splicer:
        return ResponsesSplicer(earlier_usage)

    def screen_whole(self, data: Json, screen: Screen) -> None:
        cut_off = data.get("status") == "incomplete"
        data["output"] = [item for item in as_objects(data.get("output")) if screen_item(item, screen, cut_off)]
        if "output_text" in data:
            data["output_text"] = screen.shown_text
        screen.hid_more |= hide_added_tools(data, screen)

    def add_usage(self, usage: Json, extra: Usage) -> None:
        add_responses_usage(usage, extra)

    def prompt_body(self, model: str, prompt: str, sampling: Sampling) -> Json:
        return without_none(
            model=model,
            input=[{"role": "user", "content": prompt}],
            max_output_tokens=sampling.max_tokens,
            temperature=sampling.temperature,
            reasoning={"effort": "medium"} if sampling.think else None,
            store=False,
        )

    def text_response(self, body: Json, text: str, usage: Usage) -> list[Frame]:
        counts: Json = dict.fromkeys(("input_tokens", "output_tokens", "total_tokens"), 0)
        counts |= {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
        add_responses_usage(counts, usage)
        part = {"type": "output_text", "text": text, "annotations": []}
        item = {"id": f"msg_{token_hex(12)}", "type": "message", "role": "assistant", "status": "completed"}
        started = {"id": f"resp_{token_hex(12)}", "object": "response", "created_at": int(time.time())}
        started |= {"model": body["model"], "tools": [], "tool_choice": "auto", "parallel_tool_calls": False}
        done = {**started, "status": "completed", "output": [{**item, "content": [part]}], "usage": counts}
        if body.get("stream") is not True:
            return [sse.whole(done)]
        place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
        events: dict[str, Json] = {
            "created": {"response": {**started, "status": "in_progress", "output": []}},
            "output_item.added": {"output_index": 0, "item": {**item, "status": "in_progress", "content": []}},
            "content_part.added": {**place, "part": {**part, "text": ""}},
            "output_text.delta": {**place, "delta": text, "logprobs": []},
            "output_text.done": {**place, "text": text, "logprobs": []},
            "content_part.done": {**place, "part": part},
            "output_item.done": {"output_index": 0, "item": {**item, "content": [part]}},
            "completed": {"response": done},
        }
        return [sse.event(f"response.{name}", **events[name], sequence_number=at) for at, name in enumerate(events)]

    def error_frame(self, error: ProxyError) -> Frame:
        """The SDKs raise for the nested form, and the API's own event has the flat one."""
        return sse.event("error", code=error.code, message=error.message, param=None, **self.error_body(error))

    def tool_definition(self, name: str, description: str, schema: Json, others: list[Json]) -> Json:
        strict = any(tool.get("strict") for tool in others)
        return {"type": "function", "name": name, "description": description, "parameters": schema, "strict": strict}

    def answer_items(self, answers: list[tuple[str, str]]) -> list[Json]:
        return [{"type": "function_call_output", "call_id": call_id, "output": text} for call_id, text in answers]

    def replace_turn(self, history: list[Json], turn: Message, following: Step, original: HiddenTurn) -> None:
        answers = self.answer_items(original.answers)
        items, places = self.with_client_ids(original.items, turn, "call_id", _call_name)
        self.insert_answers(history, turn.end, following, zip(places, answers, strict=True))
        history[turn.start : turn.end] = items

    def without_thinking(self, item: Json) -> Json | None:
        if item.get("type") == "reasoning":
            return None
        return {key: value for key, value in item.items() if key != "id"}  # an id would ask for its reasoning item


def _call_name(item: Json) -> str | None:
    return as_text(item.get("name")) if item.get("type") in _CALLS else None


def _read_tool(tool: Json, index: int) -> Tool:
    path = ("tools", index, "parameters") if tool.get("type") == "function" else ()
    return Tool(as_text(tool.get("name")), as_text(tool.get("description")), as_object(tool.get("parameters")), path)


RESPONSES = Responses()
