"""Anthropic's Messages API."""

import json
from contextlib import suppress
from secrets import token_hex

import jiter

from tests.support.wire.base import (
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    Seen,
    Wire,
    check_fields,
    check_names,
    check_schema,
    named_events,
    pieces,
    text_of,
)
from tests.support.wire.signatures import BINDING_BETA, Transcript, blocks_of

CONTEXT_BETA = "context-management-2025-06-27"
_CLEAR = "clear_tool_uses_20250919"
_USAGE = {
    "input_tokens": INPUT_TOKENS,
    "cache_creation_input_tokens": 0,
    "cache_read_input_tokens": 0,
    "output_tokens": OUTPUT_TOKENS,
}


def _blocks(body):
    """Path, role and block, for everything after the tools."""
    for index, block in enumerate(blocks_of(body.get("system") or None)):
        yield f"system.{index}", "system", block
    for number, message in enumerate(body["messages"]):
        for index, block in enumerate(blocks_of(message["content"])):
            yield f"messages.{number}.content.{index}", message["role"], block


def _of_type(body, kind):
    return [block for _, _, block in _blocks(body) if block["type"] == kind]


def _tokens(value):
    return len(json.dumps(value)) // 4


def _cleared(body):
    """The size of each result that context editing removes, by its call's id."""
    edit = next((edit for edit in body.get("context_management", {}).get("edits", []) if edit["type"] == _CLEAR), None)
    if not edit:
        return {}
    calls, trigger = _of_type(body, "tool_use"), edit.get("trigger", {"type": "input_tokens", "value": 100_000})
    if {"tool_uses": len(calls), "input_tokens": _tokens(body["messages"])}[trigger["type"]] <= trigger["value"]:
        return {}
    older = calls[: max(0, len(calls) - edit.get("keep", {"value": 3})["value"])]
    ids = {call["id"] for call in older if call["name"] not in (edit.get("exclude_tools") or [])}
    results = [result for result in _of_type(body, "tool_result") if result["tool_use_id"] in ids]
    sizes = {result["tool_use_id"]: _tokens(result.get("content")) for result in results}
    return sizes if sum(sizes.values()) >= (edit.get("clear_at_least") or {"value": 0})["value"] else {}


def _object_text(arguments):
    """This API gives an object, or the start of one when it is cut off, and never other text."""
    with suppress(ValueError):
        if isinstance(jiter.from_json(arguments.encode(), partial_mode=True), dict):
            return arguments
    return "{}"


class MessagesWire(Wire):
    def error(self, message):
        return {"type": "error", "error": {"type": "invalid_request_error", "message": message}}

    def _read(self, body):
        turns, transcript, cleared = [], Transcript(body, self.betas), _cleared(body)
        last_text_in = None
        for path, role, block in _blocks(body):
            if block["type"] == "thinking":
                if transcript.admit(path, block["thinking"], block.get("signature")):
                    turns.append(("thinking", block["thinking"]))
            elif block["type"] != "redacted_thinking":
                transcript.add(role, block)
            message = path.rpartition(".")[0]
            if block["type"] == "text":
                turns.append((role, (turns.pop()[1] if last_text_in == message else "") + block["text"]))
            elif block["type"] == "tool_use":
                turns.append(("call", f"{block['name']} {json.dumps(block['input'], ensure_ascii=False)}"))
            elif block["type"] == "tool_result":
                turns.append(
                    ("result", "[cleared]" if block["tool_use_id"] in cleared else text_of(block.get("content")))
                )
            last_text_in = message if block["type"] == "text" else None
        return turns, transcript

    def see(self, body):
        return Seen(
            {tool["name"]: tool.get("input_schema", {}) for tool in body.get("tools") or []}, self._read(body)[0]
        )

    def check(self, body):
        check_fields(body, ("stop", "stream_options", "n", "max_completion_tokens", "reasoning_effort"))
        assert "max_tokens" in body, "max_tokens: Field required"
        assert "context_management" not in body or CONTEXT_BETA in self.betas, (
            "context_management: Extra inputs are not permitted"
        )
        tools = body.get("tools") or []
        for tool in tools:
            if tool.get("type", "custom") in ("custom", "function"):
                assert tool.get("input_schema", {}).get("type") == "object", "tools.input_schema: Field required"
                check_schema(tool["input_schema"], tool.get("strict"), all_required=False)
        check_names([tool["name"] for tool in tools])
        blocks = [block for _, _, block in _blocks(body)]
        blocks += [
            part for result in _of_type(body, "tool_result") for part in blocks_of(result.get("content") or None)
        ]
        assert all(block["text"].strip() for block in blocks if block["type"] == "text"), (
            "messages: text content blocks must contain non-whitespace text"
        )
        marks = sum(bool(marked.get("cache_control")) for marked in [body, *tools, *blocks])
        assert marks <= 4, f"A maximum of 4 blocks with cache_control may be provided. Found {marks}."
        self._check_pairing(body)
        assert not (faults := self._read(body)[1].faults), faults[0]

    def _check_pairing(self, body):
        calls = _of_type(body, "tool_use")
        assert len({call["id"] for call in calls}) == len(calls), "`tool_use` ids must be unique"
        assert all(isinstance(call["input"], dict) for call in calls), "tool_use.input: Input should be a dictionary"
        unanswered = "`tool_use` ids were found without `tool_result` blocks immediately after"
        waiting, last_role = [], None
        for number, message in enumerate(body["messages"]):
            assert message["role"] in ("user", "assistant"), f"messages.{number}: Unexpected role"
            assert message["content"], f"messages.{number}: all messages must have non-empty content"
        # The API joins neighbouring messages of one role, so only the order of blocks counts.
        for path, role, block in _blocks(body):
            if block["type"] == "tool_result":
                assert role == "user" and block["tool_use_id"] in waiting, (
                    f"{path}: unexpected `tool_use_id` found in `tool_result` blocks"
                )
                waiting.remove(block["tool_use_id"])
            else:
                assert not waiting or role == last_role == "assistant", f"{path}: {unanswered}"
                waiting += [block["id"]] if block["type"] == "tool_use" else []
            last_role = role
        assert not waiting, unanswered

    def whole(self, say, body, random):
        transcript, stop, content = self._read(body)[1], say.stop_in(body.get("stop_sequences")), []
        if say.thinking:
            content.append({"type": "thinking", "thinking": say.thinking, "signature": transcript.sign(say.thinking)})
        if text := say.until(stop):
            content.append({"type": "text", "text": text})
        for _, name, arguments in [] if stop else say.wire_calls():
            parsed = jiter.from_json(_object_text(arguments).encode(), partial_mode=True)
            content.append({"type": "tool_use", "id": f"toolu_{token_hex(6)}", "name": name, "input": parsed})
        reason = "stop_sequence" if stop else "max_tokens" if say.cut_off else "tool_use" if say.calls else "end_turn"
        message = {"id": f"msg_{token_hex(6)}", "type": "message", "role": "assistant", "model": body["model"]}
        message |= {"content": content, "stop_reason": reason, "stop_sequence": stop, "usage": _USAGE}
        if BINDING_BETA in self.betas:
            message["input_transformations"] = transcript.dropped
        if "context_management" in body:
            sizes = _cleared(body).values()
            edit = {"type": _CLEAR, "cleared_tool_uses": len(sizes), "cleared_input_tokens": sum(sizes)}
            message["context_management"] = {"applied_edits": [edit] if sizes else []}
        return message

    def stream(self, say, body, random):
        message = self.whole(say, body, random)
        ending = {"delta": {name: message[name] for name in ("stop_reason", "stop_sequence")}}
        # Older models give only the output tokens at the end.
        ending["usage"] = random.choice((_USAGE, {"output_tokens": OUTPUT_TOKENS}))
        if "context_management" in message:
            ending["context_management"] = message.pop("context_management")
        begun = {**message, "content": [], "stop_reason": None, "stop_sequence": None}
        events = [{"type": "message_start", "message": {**begun, "usage": {**_USAGE, "output_tokens": 1}}}]
        inputs = (_object_text(arguments) for _, _, arguments in say.wire_calls())
        for index, block in enumerate(message["content"]):
            if (kind := block["type"]) == "tool_use":
                empty, parts = {"input": {}}, ["", *pieces(next(inputs), random)]
                deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in parts]
            else:
                empty, deltas = (
                    {kind: ""},
                    [{"type": f"{kind}_delta", kind: piece} for piece in pieces(block[kind], random)],
                )
            if kind == "thinking":
                empty["signature"] = ""
                deltas.append({"type": "signature_delta", "signature": block["signature"]})
            events.append({"type": "content_block_start", "index": index, "content_block": block | empty})
            events += [{"type": "ping"}] if index == 0 or random.random() < 0.3 else []
            events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            events.append({"type": "content_block_stop", "index": index})
        return named_events([*events, {"type": "message_delta", **ending}, {"type": "message_stop"}], random)
