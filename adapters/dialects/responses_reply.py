"""Reads a Responses response, streamed or whole, into the reply that the model wrote."""

from gistline.adapters.dialects.base import ReplyReader, add_to
from gistline.adapters.json_body import as_count, as_object, as_objects, as_text, without_none
from gistline.policies.conversation import Call, Json
from gistline.policies.pricing import Usage
from gistline.policies.upstream import Finish, Reply

ENDINGS = ("response.completed", "response.incomplete", "response.failed")


def read_responses_usage(usage: Json) -> Usage:
    details = as_object(usage.get("input_tokens_details"))
    read, write = as_count(details.get("cached_tokens")), as_count(details.get("cache_write_tokens"))
    uncached = max(0, as_count(usage.get("input_tokens")) - read - write)
    return Usage(uncached, read, write, as_count(usage.get("output_tokens")))


def add_responses_usage(usage: Json, extra: Usage) -> None:
    add_to(usage, ("input_tokens",), extra.prompt)
    add_to(usage, ("output_tokens",), extra.output)
    add_to(usage, ("total_tokens",), extra.prompt + extra.output)
    add_to(usage, ("input_tokens_details", "cached_tokens"), extra.cache_read)
    add_to(usage, ("input_tokens_details", "cache_write_tokens"), extra.cache_write)


def _copy(item: Json) -> Json:
    """Deep enough that screening leaves it alone, and without the nulls that the API refuses as input."""
    copied = without_none(**item)
    if type(item.get("content")) is list:
        copied["content"] = list(map(dict, as_objects(item["content"])))
    return copied


class ResponsesReader(ReplyReader):
    def __init__(self) -> None:
        self._items: list[Json] = []
        self._finish: Finish = "failed"
        self._usage: Usage | None = None

    def feed(self, data: Json) -> None:
        kind = data.get("type")
        if kind == "response.output_item.done":  # the `added` copy may lack the encrypted reasoning
            self._items.append(_copy(as_object(data.get("item"))))
        elif kind in ENDINGS or "output" in data:
            response, self.is_over = as_object(data.get("response")) or data, True
            self._items = self._items or list(map(_copy, as_objects(response.get("output"))))
            self._usage = read_responses_usage(usage) if (usage := as_object(response.get("usage"))) else None
            if response.get("status") == "incomplete":
                is_filtered = as_object(response.get("incomplete_details")).get("reason") == "content_filter"
                self._finish = "refused" if is_filtered else "cut_off"
            elif response.get("status") != "failed" and not response.get("error"):
                self._finish = "complete"

    def reply(self, ended: bool) -> Reply:
        parts = [part for item in self._items for part in as_objects(item.get("content"))]
        text, reasoning = (
            "".join(as_text(part.get("text")) for part in parts if part.get("type") == kind)
            for kind in ("output_text", "reasoning_text")
        )
        calls = [
            Call(as_text(item.get("call_id")), as_text(item.get("name")), as_text(item.get("arguments")))
            for item in self._items
            if item.get("type") == "function_call"
        ]
        finish = "refused" if any(part.get("type") == "refusal" for part in parts) else self._finish
        return Reply(text, reasoning, calls, finish, self._usage, self._items, reports_cache=True)
