"""LiteLLM's reply objects as JSON, mended where they differ from what the vendors' clients expect."""

from itertools import count
from typing import Any

from gistline.adapters.json_body import as_object, as_objects, without_none
from gistline.policies.conversation import Json

_EXTRAS = "provider_specific_fields"


def as_json(value: Any) -> Json:
    if not isinstance(value, dict):
        value = value.model_dump(mode="json", exclude_none=True, by_alias=True, warnings=False)
    data = {key: item for key, item in value.items() if not key.startswith("_") and key != _EXTRAS}
    response = as_object(data.get("response")) or data
    usage = as_object(response.get("usage"))
    usage.pop("cost", None)  # it would leave out the proxy's hidden calls
    if "choices" in data:
        _mend_chat(data)
    elif usage and "output" in response:
        usage.setdefault("input_tokens_details", {"cached_tokens": 0})
        usage.setdefault("output_tokens_details", {"reasoning_tokens": 0})
    for item in as_objects([data.get("item"), *as_objects(response.get("output"))]):
        if item.get("type") == "reasoning":
            _mend_reasoning(item)
    return data


def _mend_chat(data: Json) -> None:
    choices = as_objects(data["choices"])
    for choice in choices:
        choice.setdefault("finish_reason", None)
        choice.pop(_EXTRAS, None)
        as_object(choice.get("message")).setdefault("content", None)
        message = as_object(choice.get("message") or choice.get("delta"))
        extras = as_object(message.pop(_EXTRAS, None))
        if state := {key: value for key, value in extras.items() if value and key not in message}:
            message[_EXTRAS] = state  # such as Gemini's signatures
    if data.get("usage") and all(choice.get("delta") == {} and not choice["finish_reason"] for choice in choices):
        data["choices"] = []


def _mend_reasoning(item: Json) -> None:
    """LiteLLM streams translated reasoning as a summary, but gives it the shape of a message in the whole reply."""
    if item.pop("role", None):
        texts = (part.get("text") for part in as_objects(item.pop("content", None)))
        item["summary"] = [{"type": "summary_text", "text": text} for text in texts if text]
        item.pop("status", None)
    item.setdefault("summary", [])


class ResponsesEvents:
    """Opens each summary part before its first delta, which LiteLLM's translation omits."""

    def __init__(self) -> None:
        self._opened: set[tuple[object, object]] = set()
        self._numbers = count()

    def complete(self, event: Json) -> list[Json]:
        events, part = [event], (event.get("output_index"), event.get("summary_index"))
        if event["type"].startswith("response.reasoning_summary_") and part not in self._opened:
            self._opened.add(part)
            if event["type"] != (kind := "response.reasoning_summary_part.added"):
                place = without_none(item_id=event.get("item_id"), output_index=part[0], summary_index=part[1])
                events.insert(0, {"type": kind, **place, "part": {"type": "summary_text", "text": ""}})
        return [{**each, "sequence_number": next(self._numbers)} for each in events]
