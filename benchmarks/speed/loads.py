"""Request bodies. A run is a list of them that one client sends in order."""

import json
import random
from itertools import count

from gistline.adapters.json_body import encode
from gistline.adapters.recordings import read_recordings
from tests.support.agents import QUESTION, hits

ENDPOINTS = {"chat": "chat/completions", "responses": "responses", "messages": "messages"}
_FEWEST_BYTES_PER_HIT = 220
_SCHEMA = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}
_TOOLS = {
    "chat": {"type": "function", "function": {"name": "search", "parameters": _SCHEMA}},
    "responses": {"type": "function", "name": "search", "parameters": _SCHEMA},
    "messages": {"name": "search", "input_schema": _SCHEMA},
}
_fresh = count()


def dictate(text="", calls=(), pause=0):
    """The reply that the upstream is to give. `pause` is the seconds between chunks."""
    return json.dumps({"text": text, "calls": calls, "pause": pause})


def words(chunks):
    """One for each chunk. They differ, since LiteLLM breaks off a stream that repeats itself."""
    return f" word{''.join(f' {number:04}' for number in range(chunks - 2))} last" if chunks else ""


def small(chunks=0, pause=0):
    body = {"model": "bench", "messages": [{"role": "user", "content": "word " * 200}]}
    return encode(body | {"stream": True, "dictated": dictate(words(chunks), pause=pause)} if chunks else body)


def recorded_runs(paths, number):
    recordings = [recording for path in paths for recording in read_recordings(path)]
    return [
        [
            encode(body | {"dictated": dictate(turn.text, [(call.name, call.arguments) for call in turn.calls])})
            for body, turn in recording.requests("bench")
        ]
        for recording in random.Random(0).sample(recordings, min(number, len(recordings)))
    ]


def search_result(size):
    """Never the same twice, so that no cache has seen it."""
    return hits(f"t{next(_fresh)}", 1 + size // _FEWEST_BYTES_PER_HIT)[:size]


def _arguments(number):
    return {"query": f"river town {number}"}


def _exchange(dialect, number, result):
    call_id, call = f"call_{number}", {"name": "search", "arguments": json.dumps(_arguments(number))}
    return {
        "chat": [
            {"role": "assistant", "tool_calls": [{"id": call_id, "type": "function", "function": call}]},
            {"role": "tool", "tool_call_id": call_id, "content": result},
        ],
        "responses": [
            {"type": "function_call", "call_id": call_id, **call},
            {"type": "function_call_output", "call_id": call_id, "output": result},
        ],
        "messages": [
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": call_id, "name": "search", "input": _arguments(number)}],
            },
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": result}]},
        ],
    }[dialect]


def search_run(turns, result_size=3500, dialect="chat", chunks=0, first=1):
    """The requests from turn `first` on, each with one new result. With `chunks`, the model streams that many words."""
    history = [{"role": "user", "content": f"{QUESTION} ({next(_fresh)})"}]
    for number in range(1, turns + 1):
        history += _exchange(dialect, number, search_result(result_size))
        if number >= first:
            body = {"model": "bench", "input" if dialect == "responses" else "messages": history}
            body["dictated"] = dictate(words(chunks), [("search", json.dumps(_arguments(number + 1)))])
            yield encode(body | {"tools": [_TOOLS[dialect]], "stream": chunks > 0})
