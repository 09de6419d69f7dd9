"""Reads a Messages response, streamed or whole, into the reply that the model wrote."""

from dataclasses import replace

from gistline.adapters.dialects.base import ReplyReader, add_to
from gistline.adapters.json_body import as_count, as_object, as_objects, as_text, encode, parse_object
from gistline.policies.conversation import Call, Json
from gistline.policies.pricing import Usage
from gistline.policies.upstream import Finish, Reply

_FINISHES: dict[str, Finish] = {
    "max_tokens": "cut_off",
    "model_context_window_exceeded": "cut_off",
    "pause_turn": "cut_off",
    "refusal": "refused",
}
_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens")
_STREAMED_TEXT = ("text", "thinking", "signature", "partial_json", "content")


def read_messages_usage(usage: Json) -> Usage:
    for_an_hour = as_count(as_object(usage.get("cache_creation")).get("ephemeral_1h_input_tokens"))
    return replace(Usage(*(as_count(usage.get(name)) for name in _COUNTS)), cache_write_1h=for_an_hour)


def add_messages_usage(usage: Json, extra: Usage) -> None:
    for name, amount in zip(_COUNTS, (extra.input, extra.cache_read, extra.cache_write, extra.output), strict=True):
        add_to(usage, (name,), amount)


def latest_counts(counts: Json, data: Json) -> Json:
    """A stream gives its usage at its start, and again, in part, at its end."""
    given = as_object((as_object(data.get("message")) or data).get("usage"))
    return counts | {name: given[name] for name in (*_COUNTS, "cache_creation") if given.get(name) is not None}


class MessagesReader(ReplyReader):
    def __init__(self) -> None:
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[tuple[int, str], list[str]] = {}
        self._counts: Json = {}
        self._finish: Finish = "failed"
        self._cleared = 0

    def feed(self, data: Json) -> None:
        kind, index, delta = data.get("type"), as_count(data.get("index")), as_object(data.get("delta"))
        if kind == "content_block_delta":
            for key in _STREAMED_TEXT:
                if type(piece := delta.get(key)) is str:
                    self._pieces.setdefault((index, key), []).append(piece)
            if "citation" in delta and (block := self._blocks.get(index)):
                block["citations"] = [*as_objects(block.get("citations")), delta["citation"]]
        elif kind == "content_block_start":
            self._blocks[index] = dict(as_object(data.get("content_block")))
        elif kind == "error":
            self._finish = "failed"
        else:
            self._blocks.update(enumerate(map(dict, as_objects(data.get("content")))))
            self._counts = latest_counts(self._counts, data)
            if (reason := (delta or data).get("stop_reason")) or "content" in data:
                self._finish, self.is_over = _FINISHES.get(as_text(reason), "complete"), True
            for edit in as_objects(as_object(data.get("context_management")).get("applied_edits")):
                self._cleared += as_count(edit.get("cleared_input_tokens"))

    def reply(self, ended: bool) -> Reply:
        for (index, key), pieces in self._pieces.items():
            block, text = self._blocks.get(index, {}), "".join(pieces)
            if key == "partial_json":
                block["input"] = parse_object(text.encode()) or block.get("input") or {}
            else:
                block[key] = as_text(block.get(key)) + text
        blocks = [
            block for block in self._blocks.values() if as_text(block.get("text", "no text")).strip()
        ]  # the API takes no blank one
        calls = [
            Call(as_text(block.get("id")), as_text(block.get("name")), encode(block.get("input")).decode())
            for block in blocks
            if block.get("type") == "tool_use"
        ]
        text, reasoning = ("".join(as_text(block.get(key)) for block in blocks) for key in ("text", "thinking"))
        usage = read_messages_usage(self._counts) if self._counts else None
        items = [{"role": "assistant", "content": blocks}]
        return Reply(
            text, reasoning, calls, self._finish, usage, items, "cache_read_input_tokens" in self._counts, self._cleared
        )
