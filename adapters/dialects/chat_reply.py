"""Reads a Chat Completions response, streamed or whole, into the reply that the model wrote."""

from gistline.adapters.dialects.base import SIGNED_LISTS, ReplyReader, add_to
from gistline.adapters.json_body import as_count, as_object, as_objects, as_text, encode
from gistline.policies.conversation import Call, Json
from gistline.policies.pricing import Usage
from gistline.policies.upstream import Finish, Reply

_FINISHES: dict[str, Finish] = {
    "length": "cut_off",
    "max_tokens": "cut_off",
    "model_length": "cut_off",
    "content_filter": "refused",
    "refusal": "refused",
    "error": "failed",
    "abort": "failed",
    "insufficient_system_resource": "failed",
}
_STREAMED_TEXT = ("content", "reasoning_content", "reasoning", "refusal")
_SIGNED_FIELDS = ("extra_content", "thought_signature", "provider_specific_fields")


def read_chat_usage(usage: Json) -> Usage:
    details = as_object(usage.get("prompt_tokens_details"))
    read = as_count(details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens"))
    write = as_count(details.get("cache_write_tokens") or usage.get("cache_creation_input_tokens"))
    prompt = as_count(usage.get("prompt_tokens"))
    # Gemini bills its thinking as output but counts it in the total alone.
    output = max(as_count(usage.get("completion_tokens")), as_count(usage.get("total_tokens")) - prompt)
    return Usage(max(0, prompt - read - write), read, write, output)


def _reports_cache(usage: Json) -> bool:
    return "prompt_cache_hit_tokens" in usage or "cached_tokens" in as_object(usage.get("prompt_tokens_details"))


def add_chat_usage(usage: Json, extra: Usage) -> None:
    add_to(usage, ("prompt_tokens",), extra.prompt)
    add_to(usage, ("completion_tokens",), extra.output)
    add_to(usage, ("total_tokens",), extra.prompt + extra.output)
    add_to(usage, ("prompt_tokens_details", "cached_tokens"), extra.cache_read)
    add_to(usage, ("prompt_tokens_details", "cache_write_tokens"), extra.cache_write)


class CallSlots:
    """Tells which call a delta belongs to. Some servers omit `index`, and some give every call the same one."""

    def __init__(self) -> None:
        self._ids: list[str] = []
        self._by_index: dict[int, int] = {}

    def slot(self, delta: Json) -> int:
        index, call_id = delta.get("index"), as_text(delta.get("id"))
        is_named = bool(as_object(delta.get("function")).get("name"))
        if type(index) is int:
            slot = self._by_index.get(index)
            is_new = slot is None or (is_named and bool(call_id and self._ids[slot]) and call_id != self._ids[slot])
        else:
            slot = len(self._ids) - 1
            is_new = slot < 0 or (is_named and (not call_id or call_id != self._ids[slot]))
        if is_new or slot is None:
            slot = len(self._ids)
            self._ids.append(call_id)
            if type(index) is int:
                self._by_index[index] = slot
        return slot


class ChatReader(ReplyReader):
    def __init__(self) -> None:
        self._texts: dict[str, list[str]] = {}
        self._signed: Json = {}
        self._calls: list[Json] = []
        self._arguments: list[list[str]] = []
        self._slots = CallSlots()
        self._finish: Finish | None = None
        self._usage: Json | None = None

    def feed(self, data: Json) -> None:
        if usage := data.get("usage"):
            self._usage = dict(as_object(usage))
        for choice in as_objects(data.get("choices")):
            if choice.get("index"):
                continue
            is_whole = "delta" not in choice
            self._feed_message(as_object(choice.get("message" if is_whole else "delta")), is_whole)
            if (reason := choice.get("finish_reason")) or is_whole:
                self._finish, self.is_over = _FINISHES.get(as_text(reason), "complete"), True
        if data.get("error"):
            self._finish = "failed"

    def _feed_message(self, message: Json, is_whole: bool) -> None:
        for key, value in message.items():
            if key in _STREAMED_TEXT:
                if type(value) is list:
                    value = "".join(as_text(part.get("text")) for part in as_objects(value))
                if type(value) is str:
                    self._texts.setdefault(key, []).append(value)
            elif not value:
                continue
            elif key == "tool_calls":
                for delta in as_objects(value):
                    self._feed_call(delta, len(self._calls) if is_whole else self._slots.slot(delta))
            elif key in SIGNED_LISTS:
                for block in as_objects(value):
                    _join_block(self._signed.setdefault(key, []), block, is_whole)
            elif key in _SIGNED_FIELDS:
                self._signed[key] = value

    def _feed_call(self, delta: Json, slot: int) -> None:
        if slot == len(self._calls):
            self._calls.append({"id": "", "type": "function", "function": {"name": ""}})
            self._arguments.append([])
        call, function = self._calls[slot], as_object(delta.get("function"))
        call["id"] = call["id"] or as_text(delta.get("id"))
        call.update({key: delta[key] for key in (*_SIGNED_FIELDS, "type", "custom") if delta.get(key)})
        call["function"]["name"] = join_name(call["function"]["name"], as_text(function.get("name")))
        if arguments := function.get("arguments"):
            self._arguments[slot].append(arguments if type(arguments) is str else encode(arguments).decode())

    def reply(self, ended: bool) -> Reply:
        texts = {key: "".join(pieces) for key, pieces in self._texts.items()}
        finish = "refused" if texts.pop("refusal", "") else self._finish or ("complete" if ended else "failed")
        message = {"role": "assistant", **texts, "content": texts.get("content") or None, **self._signed}
        calls = []
        for call, pieces in zip(self._calls, self._arguments, strict=True):
            call["function"]["arguments"] = "".join(pieces) or "{}"
            calls.append(Call(call["id"], call["function"]["name"], call["function"]["arguments"]))
            message["tool_calls"] = self._calls
        reasoning = texts.get("reasoning_content") or texts.get("reasoning", "")
        usage = read_chat_usage(self._usage) if self._usage else None
        return Reply(
            texts.get("content", ""),
            reasoning,
            calls,
            finish,
            usage,
            [message],
            reports_cache=_reports_cache(self._usage or {}),
        )


def join_name(name: str, piece: str) -> str:
    """A name may come in pieces, or whole in every delta."""
    return name if piece == name else name + piece


def _join_block(blocks: list[Json], block: Json, is_whole: bool) -> None:
    """Streamed reasoning blocks come in pieces, and the signature comes last."""
    last = blocks[-1] if blocks and not is_whole else {}
    is_same = all(last.get(key) == block.get(key) for key in ("type", "index"))
    if not last or not is_same or last.get("signature") or "data" in block:
        blocks.append(dict(block))
        return
    for key, value in block.items():
        if key in ("text", "summary", "thinking"):
            last[key] = as_text(last.get(key)) + as_text(value)
        elif value:
            last[key] = value
