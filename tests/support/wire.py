"""The provider's side of each dialect, written apart from the proxy's so that each checks the other."""

import json
from dataclasses import dataclass, field
from secrets import token_hex


@dataclass
class Say:
    """A model's turn. A call is a name and its arguments, as an object or as raw text."""

    text: str = ""
    calls: list = field(default_factory=list)
    cut_off: bool = False
    thinking: str = ""
    call_id: str = ""
    """The same id for every call, as some servers give."""

    def wire_calls(self):
        return [
            (self.call_id or f"call_{token_hex(6)}", name, raw if isinstance(raw, str) else json.dumps(raw))
            for name, raw in self.calls
        ]

    def until(self, stops):
        text = self.text
        for stop in [stops] if isinstance(stops, str) else stops or []:
            text = text.partition(stop)[0]
        return text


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


def check_schema(schema, strict):
    properties = schema.get("properties", {})
    assert set(schema.get("required", [])) <= set(properties), "`required` names an unknown property"
    if strict:
        assert set(schema.get("required", [])) == set(properties), "a strict schema must require every property"
        assert schema.get("additionalProperties") is False, "a strict schema must be closed"


INPUT_TOKENS, OUTPUT_TOKENS = 100, 10


class ChatWire:
    def see(self, body):
        turns = []
        for message in body["messages"]:
            role = {"tool": "result", "developer": "system"}.get(message["role"], message["role"])
            if thinking := message.get("reasoning_content"):
                turns.append(("thinking", thinking))
            if (text := text_of(message.get("content"))) or role == "result":
                turns.append((role, text))
            for call in message.get("tool_calls") or []:
                turns.append(("call", f"{call['function']['name']} {call['function']['arguments']}"))
        tools = {tool["function"]["name"]: tool["function"].get("parameters", {}) for tool in body.get("tools") or []}
        return Seen(tools, turns)

    def check(self, body):
        assert body.get("tools") != [], "`tools` is empty"
        assert len(body.get("stop") or []) <= 4 or isinstance(body["stop"], str), "too many stop strings"
        for tool in body.get("tools") or []:
            check_schema(tool["function"].get("parameters", {}), tool["function"].get("strict"))
        waiting = []
        for message in body["messages"]:
            if message["role"] == "tool":
                assert message["tool_call_id"] in waiting, "a tool message answers no call"
                waiting.remove(message["tool_call_id"])
            else:
                assert not waiting, "a call has no tool message"
                waiting = [call["id"] for call in message.get("tool_calls") or []]
        assert not waiting, "a call has no tool message"

    def _envelope(self, body, kind):
        return {"id": f"chatcmpl-{token_hex(4)}", "object": kind, "created": 1, "model": body["model"]}

    def _usage(self):
        return {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS, "total_tokens": 110}

    def _finish(self, say):
        return "length" if say.cut_off else "tool_calls" if say.calls else "stop"

    def whole(self, say, body, random):
        message = {"role": "assistant", "content": say.until(body.get("stop")) or None}
        if say.thinking:
            message["reasoning_content"] = say.thinking
        if say.calls:
            message["tool_calls"] = [
                {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
                for call_id, name, arguments in say.wire_calls()
            ]
        choice = {"index": 0, "message": message, "finish_reason": self._finish(say)}
        return {**self._envelope(body, "chat.completion"), "choices": [choice], "usage": self._usage()}

    def stream(self, say, body, random):
        deltas = [{"role": "assistant", "content": ""}]
        deltas += [{"reasoning_content": piece} for piece in pieces(say.thinking, random)]
        deltas += [{"content": piece} for piece in pieces(say.until(body.get("stop")), random)]
        for index, (call_id, name, arguments) in enumerate(say.wire_calls()):
            first = random.choice(("", "", arguments[:3], arguments))
            opening = {
                "index": index,
                "id": call_id,
                "type": "function",
                "function": {"name": name, "arguments": first},
            }
            deltas.append({"tool_calls": [opening]})
            for piece in pieces(arguments[len(first) :], random):
                deltas.append({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
        if random.random() < 0.7:
            deltas.append({})  # otherwise the last delta carries the finish reason
        envelope = self._envelope(body, "chat.completion.chunk")
        chunks = [{**envelope, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
        chunks[-1]["choices"][0]["finish_reason"] = self._finish(say)
        if (body.get("stream_options") or {}).get("include_usage"):
            chunks.append({**envelope, "choices": [], "usage": self._usage()})
        gap = random.choice(("\n\n", "\r\n\r\n"))
        return "".join(f"data: {data}{gap}" for data in [*map(json.dumps, chunks), "[DONE]"]).encode()


def wire_for(path):
    return ChatWire()
