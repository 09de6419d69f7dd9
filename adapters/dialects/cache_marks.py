"""Reads and writes cache breakpoints, which look alike in every dialect."""

from collections.abc import Iterator

from gistline.adapters.json_body import Draft, as_object, as_objects
from gistline.policies.conversation import Json, Message, Path
from gistline.policies.edits import CacheMark

MARK_FIELDS = ("cache_control", "prompt_cache_breakpoint")
_NESTED = ("tools", "system", "messages", "input", "content", "output")


def client_marks(node: Json, depth: int = 0) -> Iterator[Json]:
    yield from (as_object(node[field]) for field in MARK_FIELDS if node.get(field))
    for key in _NESTED if depth < 3 else ():
        for child in as_objects(node.get(key)):
            yield from client_marks(child, depth + 1)


def write_mark(draft: Draft, mark: CacheMark, history_key: str, text_type: str) -> None:
    """On the last of the candidates that has a place for it."""
    place = next(
        filter(None, (_place(draft, message, history_key, text_type) for message in reversed(mark.after))), None
    )
    if place is None:
        return
    part = draft.at(place)
    if mark.field == "cache_control":
        # A mark may not outlive one before it, nor die before one after it.
        before = {**draft.body, history_key: draft.body[history_key][: int(place[1]) + 1]}
        long_lived = [sum(found.get("ttl") == "1h" for found in client_marks(body)) for body in (before, draft.body)]
        is_long = long_lived[0] < long_lived[1] or as_object(draft.body.get("cache_control")).get("ttl") == "1h"
        part.setdefault(mark.field, {"type": "ephemeral", **({"ttl": "1h"} if is_long else {})})
    else:
        part.setdefault(mark.field, {"mode": "explicit"})
        draft.body["prompt_cache_options"] = {"mode": "explicit", **as_object(draft.body.get("prompt_cache_options"))}


def _place(draft: Draft, message: Message, history_key: str, text_type: str) -> Path | None:
    if message.end == 0 or type(draft.body[history_key]) is not list:
        return None
    item = draft.body[history_key][message.end - 1]
    if item.get("type", "message") not in ("message", "function_call_output", "custom_tool_call_output"):
        return None
    path: Path = (history_key, message.end - 1, key := "output" if "output" in item else "content")
    if type(content := item.get(key)) is str and content:
        draft.set(path, content := [{"type": text_type, "text": content}])
    if not (parts := as_objects(content)) or "thinking" in str(parts[-1].get("type")) or parts[-1].get("text") == "":
        return None
    return (*path, len(parts) - 1)
