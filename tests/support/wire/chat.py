"""Chat Completions. The model's name turns on a vendor's reasoning rules: `deepseek`, `gemini` or `-5-5`."""

import json
from contextlib import suppress
from secrets import token_hex

from tests.support.wire.base import (
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    Seen,
    Wire,
    check_fields,
    check_names,
    check_schema,
    digest,
    pieces,
    text_of,
)
from tests.support.wire.signatures import Transcript, blocks_of, is_bound

_USAGE = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS, "total_tokens": 110}
_DETAIL = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0}


def _parsed(arguments):
    with suppress(ValueError):
        return json.loads(arguments)
    return arguments


class ChatWire(Wire):
    def _read(self, body):
        turns, transcript = [], Transcript(body, self.betas)
        for number, message in enumerate(body["messages"]):
            role = {"tool": "result", "developer": "system"}.get(message["role"], message["role"])
            if thinking := message.get("reasoning_content"):
                turns.append(("thinking", thinking))
            for index, detail in enumerate(message.get("reasoning_details") or []):
                if transcript.admit(f"messages.{number}.content.{index}", detail.get("text"), detail.get("signature")):
                    turns.append(("thinking", detail["text"]))
            if (text := text_of(message.get("content"))) or role == "result":
                turns.append((role, text))
            for part in blocks_of(message.get("content") or None):
                transcript.add(role, part)
            for call in message.get("tool_calls") or []:
                name, arguments = call["function"]["name"], call["function"]["arguments"]
                turns.append(("call", f"{name} {arguments}"))
                transcript.add(role, {"id": call["id"], "name": name, "input": _parsed(arguments)})
        return turns, transcript

    def see(self, body):
        tools = {tool["function"]["name"]: tool["function"].get("parameters", {}) for tool in body.get("tools") or []}
        return Seen(tools, self._read(body)[0])

    def check(self, body):
        check_fields(body, ("input", "max_output_tokens", "stop_sequences"))
        assert len(body.get("stop") or []) <= 4 or isinstance(body["stop"], str), "too many stop strings"
        check_names([tool["function"]["name"] for tool in body.get("tools") or []])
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
        self._check_reasoning(body)

    def _check_reasoning(self, body):
        assert not (faults := self._read(body)[1].faults), faults[0]
        is_current_turn = True
        for message in reversed(body["messages"]):
            is_current_turn &= message["role"] != "user"
            if "deepseek" in body["model"] and body.get("tools") and message["role"] == "assistant":
                assert message.get("reasoning_content") is not None, (
                    "The `reasoning_content` in the thinking mode must be passed back to the API."
                )
            if "gemini" in body["model"] and is_current_turn and message.get("tool_calls"):
                first = message["tool_calls"][0]
                signature = (first.get("extra_content") or {}).get("google", {}).get("thought_signature")
                assert signature, "Function call is missing a thought_signature in functionCall parts."
                valid = digest(first["function"]["name"]), "skip_thought_signature_validator"
                assert signature in valid, "Corrupted thought signature."

    def _envelope(self, body, kind):
        return {"id": f"chatcmpl-{token_hex(4)}", "object": kind, "created": 1, "model": body["model"]}

    def _finish(self, say):
        return "length" if say.cut_off else "tool_calls" if say.calls else "stop"

    def _message(self, say, body):
        message = {"role": "assistant", "content": say.until(body.get("stop")) or None}
        if say.thinking and is_bound(body):
            detail = {**_DETAIL, "text": say.thinking, "signature": self._read(body)[1].sign(say.thinking)}
            message |= {"reasoning": say.thinking, "reasoning_details": [detail]}
        elif say.thinking or "deepseek" in body["model"]:
            message["reasoning_content"] = say.thinking or "Next step."
        if say.calls:
            message["tool_calls"] = [
                {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
                for call_id, name, arguments in say.wire_calls()
            ]
            if "gemini" in body["model"]:
                message["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": digest(say.calls[0][0])}}
        return message

    def whole(self, say, body, random):
        choice = {"index": 0, "message": self._message(say, body), "finish_reason": self._finish(say)}
        return {**self._envelope(body, "chat.completion"), "choices": [choice], "usage": _USAGE}

    def _deltas(self, message, random):
        yield {"role": "assistant", "content": ""}
        for piece in pieces(message.get("reasoning_content", ""), random):
            yield {"reasoning_content": piece}
        for detail in message.get("reasoning_details", []):
            for piece in pieces(detail["text"], random):
                yield {"reasoning": piece, "reasoning_details": [{**_DETAIL, "text": piece}]}
            yield {"reasoning_details": [{**_DETAIL, "signature": detail["signature"]}]}
        for piece in pieces(message["content"] or "", random):
            yield {"content": piece}
        for index, call in enumerate(message.get("tool_calls", [])):
            arguments = call["function"]["arguments"]
            first = random.choice(("", "", arguments[:3], arguments))
            late_signature = call.pop("extra_content") if "extra_content" in call and random.random() < 0.5 else None
            yield {"tool_calls": [{"index": index, **call, "function": {**call["function"], "arguments": first}}]}
            for piece in pieces(arguments[len(first) :], random):
                yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}
            if late_signature:
                yield {"tool_calls": [{"index": index, "function": {}, "extra_content": late_signature}]}
        if random.random() < 0.7:
            yield {}  # otherwise the last delta carries the finish reason

    def stream(self, say, body, random):
        envelope = self._envelope(body, "chat.completion.chunk")
        chunks = [
            {**envelope, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
            for delta in self._deltas(self._message(say, body), random)
        ]
        chunks[-1]["choices"][0]["finish_reason"] = self._finish(say)
        if (body.get("stream_options") or {}).get("include_usage"):
            chunks.append({**envelope, "choices": [], "usage": _USAGE})
        gap = random.choice(("\n\n", "\r\n\r\n"))
        return "".join(f"data: {data}{gap}" for data in [*map(json.dumps, chunks), "[DONE]"]).encode()
