"""OpenAI's Responses API, with no history on the server."""

import re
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
    named_events,
    pieces,
    text_of,
)

_USAGE = {
    "input_tokens": INPUT_TOKENS,
    "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
    "output_tokens": OUTPUT_TOKENS,
    "output_tokens_details": {"reasoning_tokens": 0},
    "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
}
# An item's id names its turn and its place there, and says whether the turn began with reasoning.
_REASONED_ID = re.compile(r"[a-z]+_(thought[0-9a-f]+)_(\d+)")


def _items(body):
    items = [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]
    return [{"type": "message", **item} for item in items]


def _functions(body):
    return [tool for tool in body.get("tools") or [] if tool["type"] == "function"]


class ResponsesWire(Wire):
    def see(self, body):
        turns = [("system", body["instructions"])] if body.get("instructions") else []
        for item in _items(body):
            if item["type"] == "function_call":
                turns.append(("call", f"{item['name']} {item['arguments']}"))
            elif item["type"] == "function_call_output":
                turns.append(("result", text_of(item["output"])))
            elif item["type"] == "reasoning":
                turns.append(("thinking", text_of(item["summary"])))
            elif item["type"] == "message" and (text := text_of(item["content"])):
                turns.append(("system" if item["role"] == "developer" else item["role"], text))
        return Seen({tool["name"]: tool.get("parameters") or {} for tool in _functions(body)}, turns)

    def check(self, body):
        check_fields(body, ("messages", "max_tokens", "max_completion_tokens", "stop", "n", "reasoning_effort"))
        assert "include_usage" not in (body.get("stream_options") or {}), "Unknown parameter: 'include_usage'."
        assert all("name" in tool for tool in _functions(body)), "Missing required parameter: 'tools[].name'."
        check_names([tool["name"] for tool in _functions(body)])
        for tool in _functions(body):
            check_schema(tool.get("parameters") or {}, tool.get("strict"))
        items, waiting = _items(body), []
        for item in items:
            if item["type"] == "message":
                assert item["role"] in ("system", "developer", "user", "assistant"), f"Invalid role: {item['role']}."
                kinds = ("output_text", "refusal") if item["role"] == "assistant" else "input_"
                for part in item["content"] if isinstance(item["content"], list) else []:
                    assert part["type"].startswith(kinds), f"Invalid value: '{part['type']}'."
            elif item["type"] == "function_call":
                assert isinstance(item["arguments"], str), "Invalid type for 'arguments': expected a string."
                waiting.append(item["call_id"])
            elif item["type"] == "function_call_output":
                for part in item["output"] if isinstance(item["output"], list) else []:
                    assert part["type"].startswith("input_"), f"Invalid value: '{part['type']}'."
                if item["call_id"] in waiting:
                    waiting.remove(item["call_id"])
                else:
                    assert body.get("previous_response_id") or body.get("conversation"), (
                        f"No tool call found for function call output with call_id {item['call_id']}."
                    )
        assert not waiting, f"No tool output found for function call {waiting[0]}."
        self._check_ids(items)

    def _check_ids(self, items):
        earlier = set()
        for item, following in zip(items, [*items[1:], {}], strict=False):
            item_id, kind = item.get("id"), item["type"]
            assert not item_id or item_id not in earlier, f"Duplicate item found with id {item_id}."
            if kind == "reasoning":
                assert item.get("encrypted_content") == digest(item_id, text_of(item["summary"])), (
                    f"The encrypted content for item {item_id} could not be verified."
                )
                is_output = following.get("role") == "assistant" or following.get("type") == "function_call"
                its_own = f"{item_id.removeprefix('rs').removesuffix('0')}1"
                assert is_output and (following.get("id") or its_own).endswith(its_own), (
                    f"Item '{item_id}' of type 'reasoning' was provided without its required following item."
                )
            elif reasoned := _REASONED_ID.fullmatch(item_id or ""):
                assert (needed := f"rs_{reasoned[1]}_0") in earlier, (
                    f"Item '{item_id}' of type '{kind}' was provided without its required 'reasoning' item: '{needed}'."
                )
            earlier.add(item_id)

    def _output(self, say):
        turn, output = ("thought" if say.thinking else "") + token_hex(8), []

        def add(prefix, kind, **fields):
            output.append({"id": f"{prefix}_{turn}_{len(output)}", "type": kind, **fields})

        if say.thinking:
            summary = [{"type": "summary_text", "text": say.thinking}]
            add("rs", "reasoning", summary=summary, encrypted_content=digest(f"rs_{turn}_0", say.thinking))
        if say.text:
            part = {"type": "output_text", "text": say.text, "annotations": [], "logprobs": []}
            phase = "commentary" if say.calls else "final_answer"
            add("msg", "message", status="completed", role="assistant", phase=phase, content=[part])
        for index, (call_id, name, arguments) in enumerate(say.wire_calls()):
            # The SDK tells one response's calls apart by id, so an id can only repeat across turns.
            call_id += f"_{index}" if say.call_id and index else ""
            add("fc", "function_call", status="completed", call_id=call_id, name=name, arguments=arguments)
        if say.cut_off and (say.text or say.calls):
            output[-1]["status"] = "incomplete"
        return output

    def whole(self, say, body, random):
        echoed = {"instructions": None, "max_output_tokens": None, "previous_response_id": None, "metadata": {}}
        echoed |= {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True, "store": True}
        echoed |= {"temperature": 1.0, "top_p": 1.0, "text": {"format": {"type": "text"}}}
        return {
            "id": f"resp_{token_hex(8)}",
            "object": "response",
            "created_at": 1,
            "status": "incomplete" if say.cut_off else "completed",
            "error": None,
            "incomplete_details": {"reason": "max_output_tokens"} if say.cut_off else None,
            "model": body["model"],
            "output": self._output(say),
            **{name: body.get(name, default) for name, default in echoed.items()},
            "usage": _USAGE,
        }

    def _item_events(self, item, random):
        def text_events(kind, part_kind, part, **place):
            place["item_id"] = item["id"]
            logprobs = {"logprobs": []} if "logprobs" in part else {}
            yield f"{part_kind}.added", {**place, "part": {**part, "text": ""}}
            for piece in pieces(part["text"], random):
                yield f"{kind}.delta", {**place, "delta": piece, **logprobs}
            yield f"{kind}.done", {**place, "text": part["text"], **logprobs}
            yield f"{part_kind}.done", {**place, "part": part}

        if item["type"] == "reasoning":
            partial = item["encrypted_content"][:4]
            yield "output_item.added", {"item": {**item, "summary": [], "encrypted_content": partial}}
            yield from text_events(
                "reasoning_summary_text", "reasoning_summary_part", item["summary"][0], summary_index=0
            )
        elif item["type"] == "message":
            yield "output_item.added", {"item": {**item, "status": "in_progress", "content": []}}
            yield from text_events("output_text", "content_part", item["content"][0], content_index=0)
        else:
            yield "output_item.added", {"item": {**item, "status": "in_progress", "arguments": ""}}
            for piece in pieces(item["arguments"], random):
                yield "function_call_arguments.delta", {"item_id": item["id"], "delta": piece}
            yield (
                "function_call_arguments.done",
                {"item_id": item["id"], "name": item["name"], "arguments": item["arguments"]},
            )
        yield "output_item.done", {"item": item}

    def stream(self, say, body, random):
        response = self.whole(say, body, random)
        begun = {**response, "status": "in_progress", "incomplete_details": None, "output": [], "usage": None}
        events = [("created", {"response": begun}), ("in_progress", {"response": begun})]
        for index, item in enumerate(response["output"]):
            events += [(kind, {"output_index": index, **fields}) for kind, fields in self._item_events(item, random)]
        events.append((response["status"], {"response": response}))
        numbered = [{"type": f"response.{kind}", "sequence_number": n, **rest} for n, (kind, rest) in enumerate(events)]
        return named_events(numbered, random)
