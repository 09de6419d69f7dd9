"""Filters Messages streams, and joins several rounds into one."""

from dataclasses import dataclass

from gistline.adapters import sse
from gistline.adapters.dialects.base import add_counts
from gistline.adapters.dialects.messages_reply import latest_counts
from gistline.adapters.json_body import as_count, as_object, as_objects, as_text, encode, parse_object
from gistline.policies.conversation import Json
from gistline.policies.screen import Screen
from gistline.policies.upstream import Frame

_DELTAS = {"text": ("text_delta", "text"), "tool_use": ("input_json_delta", "partial_json")}


def hide_clearing(data: Json, screen: Screen) -> bool:
    """Takes the proxy's own context edit out of the provider's report, and says whether there was one."""
    if not screen.hides_clearing or "context_management" not in data:
        return False
    applied = as_objects(as_object(data.pop("context_management")).get("applied_edits"))
    if theirs := [edit for edit in applied if not as_text(edit.get("type")).startswith("clear_tool_uses")]:
        data["context_management"] = {"applied_edits": theirs}
    return True


@dataclass(slots=True)
class _Block:
    kind: str
    start: Frame | None
    """Held while it is not known that the block has anything to show."""
    index: int = 0
    """As the client sees it."""
    call: int = 0
    had_text: bool = False


class MessagesSplicer:
    def __init__(self, earlier_usage: Json) -> None:
        self._earlier_usage = earlier_usage
        self._is_first_round = True
        self._shown = 0

    def start_round(self, screen: Screen) -> None:
        self._screen = screen
        self._blocks: dict[int, _Block] = {}
        self._held: list[Frame] = []
        self._counts: Json = {}
        self._stop: tuple[Frame, _Block] | None = None

    def feed(self, frames: list[Frame]) -> list[Frame]:
        out: list[Frame] = []
        for frame in frames:
            data = frame.data or {}
            kind, delta = as_text(data.get("type")), as_object(data.get("delta"))
            if self._stop and kind != "ping" and data:
                out += self._close(*self._stop, cut_off=delta.get("stop_reason") == "max_tokens")
            if kind == "content_block_start":
                out += self._start(frame, data)
            elif kind.startswith("content_block_"):
                if block := self._blocks.get(as_count(data.get("index"))):
                    if kind != "content_block_stop":
                        out += self._delta(frame, block, delta)
                    elif block.kind == "text" and self._screen.filters_text:
                        self._stop = frame, block  # the next event says whether it was cut off
                    else:
                        out += self._close(frame, block, cut_off=False)
            elif kind == "message_start":
                self._counts = latest_counts(self._counts, data)
                out += [frame] * self._is_first_round
            elif kind == "message_delta":
                self._held.append(self._with_all_usage(frame, data))
            else:
                (self._held if self._held else out).append(frame)
        return out

    def drop_ending(self) -> list[Frame]:
        add_counts(self._earlier_usage, self._counts)
        self._is_first_round = False
        return self._close(*self._stop, cut_off=True) if self._stop else []

    def ending(self) -> list[Frame]:
        return (self._close(*self._stop, cut_off=True) if self._stop else []) + self._held

    def _with_all_usage(self, frame: Frame, data: Json) -> Frame:
        self._counts = latest_counts(self._counts, data)
        changed = hide_clearing(data, self._screen)
        if self._earlier_usage:
            data["usage"] = {**as_object(data.get("usage")), **self._counts}
            add_counts(data["usage"], self._earlier_usage)
        return sse.event(**data) if changed or self._earlier_usage else frame

    def _start(self, frame: Frame, data: Json) -> list[Frame]:
        content = as_object(data.get("content_block"))
        block = _Block(as_text(content.get("type")), frame)
        if block.kind == "tool_use":
            if self._screen.hides(name := as_text(content.get("name"))):
                return []
            block.call = self._screen.open_call(as_text(content.get("id")), name)
            if given := content.get("input"):  # some servers send it whole
                content["input"] = parse_object(self._screen.arguments(block.call, encode(given).decode()).encode())
                block.start = frame if content["input"] == given else sse.event(**data)
        self._blocks[as_count(data.get("index"))] = block
        return [] if block.kind == "text" and self._screen.filters_text else self._open(block)

    def _open(self, block: _Block) -> list[Frame]:
        if block.start is None:
            return []
        start, block.start, block.index = block.start, None, self._shown
        self._shown += 1
        return [_at(start, block.index)]

    def _delta(self, frame: Frame, block: _Block, delta: Json) -> list[Frame]:
        if block.kind in _DELTAS and (piece := as_text(delta.get(_DELTAS[block.kind][1]))):
            block.had_text = True
            shown = self._screen.text(piece) if block.kind == "text" else self._screen.arguments(block.call, piece)
            if shown != piece:
                return self._say(block, shown)
        return [*self._open(block), _at(frame, block.index)]

    def _say(self, block: _Block, text: str) -> list[Frame]:
        if not text:
            return []
        opening, (kind, field) = self._open(block), _DELTAS[block.kind]
        return [*opening, sse.event("content_block_delta", index=block.index, delta={"type": kind, field: text})]

    def _close(self, frame: Frame, block: _Block, cut_off: bool) -> list[Frame]:
        self._stop, out = None, []
        if block.kind in _DELTAS:
            rest = self._screen.end_text(cut_off) if block.kind == "text" else self._screen.end_arguments(block.call)
            out = self._say(block, rest)
        if block.start and block.had_text:
            return []  # all of it was for the proxy
        return [*out, *self._open(block), _at(frame, block.index)]


def _at(frame: Frame, index: int) -> Frame:
    data = frame.data or {}
    return frame if data.get("index") == index else sse.event(**{**data, "index": index})
