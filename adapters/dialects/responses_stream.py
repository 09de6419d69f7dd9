"""Filters Responses streams, and joins several rounds into one.

A stream says everything up to four times: in deltas, when a part is done, when its item is done, and at the end. Only
the deltas pass through the screen; the repeats are rewritten to match them.
"""

from dataclasses import dataclass, field

from gistline.adapters import sse
from gistline.adapters.dialects.base import add_counts
from gistline.adapters.dialects.responses_reply import ENDINGS
from gistline.adapters.json_body import as_count, as_object, as_objects, as_text, encode
from gistline.policies.conversation import Json
from gistline.policies.screen import Screen
from gistline.policies.upstream import Frame

_TEXT, _ARGUMENTS = "response.output_text", "response.function_call_arguments"


def screen_item(item: Json, screen: Screen, cut_off: bool) -> bool:
    """Filters a whole output item in place, and says whether the client may see it."""
    if item.get("type") == "function_call":
        if screen.hides(name := as_text(item.get("name"))):
            return False
        item["arguments"] = screen.whole_call(as_text(item.get("call_id")), name, as_text(item.get("arguments")))
    elif item.get("type") == "custom_tool_call":
        screen.whole_call(as_text(item.get("call_id")), as_text(item.get("name")), encode(item.get("input")).decode())
    elif item.get("call_id") or item.get("type") == "mcp_approval_request":
        screen.has_built_in_call = True
    for part in as_objects(item.get("content")):
        if part.get("type") == "output_text":
            _set_text(part, "text", screen.whole_text(as_text(part.get("text")), cut_off))
    return True


def hide_added_tools(response: Json, screen: Screen) -> bool:
    """A response repeats its request's tools. Says whether any had been changed."""
    tools = as_objects(response.get("tools"))
    theirs = [
        {**tool, "parameters": screen.client_schema(as_text(tool.get("name")), schema)}
        if (schema := as_object(tool.get("parameters")))
        else tool
        for tool in tools
        if not screen.is_added_tool(as_text(tool.get("name")))
    ]
    if theirs != tools:
        response["tools"] = theirs
    return theirs != tools


def _set_text(holder: Json, key: str, text: str) -> bool:
    if key not in holder or holder[key] == text:
        return False
    holder[key] = text
    if holder.get("logprobs"):
        holder["logprobs"] = []  # they would spell out the tag
    return True


@dataclass(slots=True)
class _Item:
    index: int
    """As the client sees it."""
    id: str
    call: int | None
    shown: dict[int, list[str]] = field(default_factory=dict)
    """By content index; a call's arguments are at 0."""
    closed: dict[int, str] = field(default_factory=dict)


class ResponsesSplicer:
    def __init__(self, earlier_usage: Json) -> None:
        self._earlier_usage = earlier_usage
        self._id = ""
        self._is_first_round = True
        self._opened = 0
        self._output: list[Json] = []
        self._sequence: int | None = None

    def start_round(self, screen: Screen) -> None:
        self._screen = screen
        self._items: dict[int, _Item | None] = {}
        self._indexes: dict[str, int] = {}
        self._held: list[Frame] = []

    def feed(self, frames: list[Frame]) -> list[Frame]:
        out: list[Frame] = []
        for frame in frames:
            data = frame.data or {}
            if self._held or data.get("type") in ENDINGS:
                self._held.append(frame)
            elif "output_index" in data or "item_id" in data or "item" in data:
                out += self._item_event(frame, data)
            elif response := as_object(data.get("response")):
                self._id = self._id or as_text(response.get("id"))
                if self._is_first_round:
                    out.append(self._emit(data, None if hide_added_tools(response, self._screen) else frame))
            else:
                out.append(self._emit(data, frame))
        if self._held and not self._items:  # a server that sends its output only at the end
            self._items[0], response = None, self._response()
            cut_off = response.get("status") == "incomplete"
            self._output += [
                item for item in as_objects(response.get("output")) if screen_item(item, self._screen, cut_off)
            ]
        return out

    def drop_ending(self) -> list[Frame]:
        add_counts(self._earlier_usage, as_object(self._response().get("usage")))
        self._is_first_round = False
        return []

    def ending(self) -> list[Frame]:
        if not self._held:
            return []
        (last, *rest), response = self._held, self._response()
        changed = hide_added_tools(response, self._screen)
        if self._screen.changed_anything or not self._is_first_round or self._earlier_usage:
            changed = True
            response |= {"id": self._id or response.get("id"), "output": self._output}
            response.pop("output_text", None)
            add_counts(as_object(response.get("usage")), self._earlier_usage)
        return [self._emit(last.data or {}, None if changed else last), *rest]

    def _response(self) -> Json:
        return as_object((self._held[0].data or {}).get("response")) if self._held else {}

    def _emit(self, data: Json, unchanged: Frame | None) -> Frame:
        """Sequence numbers have no gaps, whatever was left out or put in."""
        if type(given := data.get("sequence_number")) is int:
            self._sequence = given if self._sequence is None else self._sequence + 1
            if given != self._sequence:
                data["sequence_number"], unchanged = self._sequence, None
        return unchanged or sse.frame(data, as_text(data.get("type")))

    def _item_event(self, frame: Frame, data: Json) -> list[Frame]:
        kind, whole = as_text(data.get("type")), as_object(data.get("item"))
        if (index := self._index_of(data, whole)) not in self._items:
            self._items[index] = self._open(whole)
        if (item := self._items[index]) is None:
            return []
        out: list[Frame] = []
        place, part = as_count(data.get("content_index")), as_object(data.get("part"))
        if changed := data.get("output_index", item.index) != item.index:
            data["output_index"] = item.index
        if kind in (f"{_TEXT}.delta", f"{_ARGUMENTS}.delta"):
            changed |= _set_text(data, "delta", self._show(item, place, piece := as_text(data.get("delta"))))
            if piece and not data["delta"]:
                return []
        elif kind in (f"{_TEXT}.done", f"{_ARGUMENTS}.done"):
            changed |= self._close(item, place, data, "arguments" if item.call is not None else "text", data, out)
        elif kind == "response.content_part.done" and part.get("type") == "output_text":
            changed |= self._close(item, place, part, "text", data, out)
        elif kind == "response.output_item.added" and item.call is not None:
            changed |= _set_text(whole, "arguments", "")  # deltas or the end give them again
        elif kind == "response.output_item.done":
            changed |= self._close_item(item, whole, data, out)
        return [*out, self._emit(data, None if changed else frame)]

    def _index_of(self, event: Json, whole: Json) -> int:
        """llama.cpp gives no index, so its items are known by their ids."""
        if "output_index" in event:
            return as_count(event["output_index"])
        names = [
            name for given in (event.get("item_id"), whole.get("id"), whole.get("call_id")) if (name := as_text(given))
        ]
        is_new = event.get("type") == "response.output_item.added"
        unknown = len(self._items) if is_new or (whole and names) else max(0, len(self._items) - 1)
        index = unknown if is_new else next((self._indexes[name] for name in names if name in self._indexes), unknown)
        self._indexes |= dict.fromkeys(names, index)
        return index

    def _open(self, whole: Json) -> _Item | None:
        call, name = None, as_text(whole.get("name"))
        if whole.get("type") == "function_call":
            if self._screen.hides(name):
                return None
            call = self._screen.open_call(as_text(whole.get("call_id")), name)
        self._opened += 1
        return _Item(self._opened - 1, as_text(whole.get("id")), call)

    def _show(self, item: _Item, place: int, piece: str) -> str:
        shown = self._screen.text(piece) if item.call is None else self._screen.arguments(item.call, piece)
        item.shown.setdefault(place, []).append(shown)
        return shown

    def _close_item(self, item: _Item, whole: Json, event: Json, out: list[Frame]) -> bool:
        self._output.append(whole)
        if item.call is not None:
            return self._close(item, 0, whole, "arguments", event, out)
        if "content" not in whole:
            screen_item(whole, self._screen, cut_off=False)
        parts = [
            (at, part) for at, part in enumerate(as_objects(whole.get("content"))) if part.get("type") == "output_text"
        ]
        changes = [self._close(item, place, part, "text", event, out) for place, part in parts]
        return any(changes)

    def _close(self, item: _Item, place: int, holder: Json, key: str, event: Json, out: list[Frame]) -> bool:
        """Puts what the deltas showed into `holder`. The first time, what the screen still holds goes into `out`."""
        if place not in item.closed:
            had_deltas = place in item.shown
            if not had_deltas:
                self._show(item, place, as_text(holder.get(key)))
            rest = self._screen.end_text(cut_off=False) if item.call is None else self._screen.end_arguments(item.call)
            item.closed[place] = "".join(item.shown[place]) + rest
            if rest and had_deltas:
                delta: Json = {key: event[key] for key in ("output_index", "sequence_number") if key in event}
                delta |= {"content_index": place, "logprobs": []} if item.call is None else {}
                name = f"{_TEXT if item.call is None else _ARGUMENTS}.delta"
                out.append(self._emit({"type": name, "item_id": item.id, **delta, "delta": rest}, None))
        return _set_text(holder, key, item.closed[place])
