"""Filters Chat Completions streams, and joins several rounds into one."""

from dataclasses import dataclass

from gistline.adapters import sse
from gistline.adapters.dialects.base import add_counts
from gistline.adapters.dialects.chat_reply import CallSlots, join_name
from gistline.adapters.json_body import as_count, as_object, as_objects, as_text, encode
from gistline.policies.conversation import Json
from gistline.policies.screen import Screen
from gistline.policies.upstream import Frame


def screen_content(choice: Json, message: Json, screen: Screen, is_last: bool) -> bool:
    """Filters the text of a message or delta in place, and says whether it changed."""
    content = message.get("content")
    parts = [part for part in as_objects(content) if part.get("type") == "text"]
    text = "".join(as_text(part.get("text")) for part in parts) if parts else as_text(content)
    shown = screen.text(text) if text else ""
    if is_last:
        shown += screen.end_text(cut_off=choice.get("finish_reason") == "length")
    if shown == text:
        return False
    for part in parts:
        part["text"] = ""
    (parts[-1] if parts else message)["text" if parts else "content"] = shown
    if tokens := as_objects(as_object(choice.get("logprobs")).get("content")):
        kept = len(tokens)  # log probabilities would spell out the tag
        while kept and shown.endswith(token := as_text(tokens[kept - 1].get("token"))):
            shown, kept = shown[: len(shown) - len(token)], kept - 1
        choice["logprobs"]["content"] = tokens[kept:]
    return True


@dataclass(slots=True)
class _OpenCall:
    held: Json | None
    """Its first delta, until the name tells whether the client may see it."""
    number: int | None = None
    """None while it is held, and for good if it is hidden."""


class ChatSplicer:
    def __init__(self, earlier_usage: Json) -> None:
        self._earlier_usage = earlier_usage
        self._envelope: Json = {}
        self._is_first_round = True

    def start_round(self, screen: Screen) -> None:
        self._screen = screen
        self._slots = CallSlots()
        self._calls: list[_OpenCall] = []
        self._held: list[Frame] = []
        self._usage: Json = {}
        self._first_index = 0
        self._flushed = False

    def feed(self, frames: list[Frame]) -> list[Frame]:
        out: list[Frame] = []
        for frame in frames:
            data = frame.data
            if data is None:
                (self._held if b"[DONE]" in frame.raw else out).append(frame)
                continue
            self._envelope = self._envelope or _envelope(data)
            choices = as_objects(data.get("choices"))
            choice = choices[0] if len(choices) == 1 and not choices[0].get("index") else {}
            is_last = bool(choice.get("finish_reason"))
            changed = self._screen_choice(choice, is_last) if choice else False
            changed |= self._join_round(data)
            if is_last or self._held or (data.get("usage") and not choices):
                self._held.append(sse.frame(data) if changed else frame)
            elif not changed:
                out.append(frame)
            elif _says_something(choice) or data.get("error"):
                out.append(sse.frame(data))
        if self._held and not self._flushed:  # a stream that ends without a finish reason
            choice = {"index": 0, "delta": {}, "finish_reason": None}
            if self._screen_choice(choice, is_last=True):
                out.append(sse.frame({**self._envelope, "choices": [choice]}))
        return out

    def drop_ending(self) -> list[Frame]:
        add_counts(self._earlier_usage, self._usage)
        self._is_first_round = False
        choices = [choice for frame in self._held for choice in as_objects((frame.data or {}).get("choices"))]
        return [
            sse.frame({**self._envelope, "choices": [{"index": 0, "delta": choice["delta"], "finish_reason": None}]})
            for choice in choices
            if _says_something(choice)
        ]

    def ending(self) -> list[Frame]:
        return self._held

    def _join_round(self, data: Json) -> bool:
        changed = False
        if type(usage := data.get("usage")) is dict:
            self._usage, changed = dict(usage), bool(self._earlier_usage)
            add_counts(usage, self._earlier_usage)
        if not self._is_first_round and "choices" in data:
            data.update(self._envelope)
            return True
        return changed

    def _screen_choice(self, choice: Json, is_last: bool) -> bool:
        delta = choice["delta"] = as_object(choice.get("delta"))
        if not self._is_first_round:
            delta.pop("role", None)
        is_last, self._flushed = is_last and not self._flushed, self._flushed or is_last
        changed = screen_content(choice, delta, self._screen, is_last)
        pieces = as_objects(delta.get("tool_calls"))
        if not pieces and not is_last:
            return changed
        shown = [visible for piece in pieces if (visible := self._screen_call(piece))]
        if is_last:
            shown += self._end_calls()
        if shown == pieces:
            return changed
        if shown:
            delta["tool_calls"] = shown
        else:
            del delta["tool_calls"]
        return True

    def _screen_call(self, piece: Json) -> Json | None:
        slot = self._slots.slot(piece)
        function = as_object(piece.get("function"))
        if not self._calls:
            self._first_index = as_count(piece.get("index"))  # some gateways count from 1
        if slot == len(self._calls):
            self._calls.append(_OpenCall(held={}))
        call = self._calls[slot]
        if call.held is not None:
            name = join_name(as_text(as_object(call.held.get("function")).get("name")), as_text(function.get("name")))
            call.held = {**piece, **{key: value for key, value in call.held.items() if value}}
            if function:
                call.held["function"] = {**function, "name": name}
            if not function.get("arguments") and "custom" not in piece and self._screen.may_hide(name):
                return None
            return self._open(call)
        if call.number is None:
            return None
        visible = self._with_arguments(piece, call.number)
        is_emptied = function.get("arguments") and not visible["function"]["arguments"]
        return None if is_emptied and visible.keys() <= {"index", "function", "id", "type"} else visible

    def _open(self, call: _OpenCall) -> Json | None:
        piece, call.held = call.held or {}, None
        name = as_text(as_object(piece.get("function")).get("name"))
        if self._screen.hides(name):
            return None
        call.number = self._screen.open_call(as_text(piece.get("id")), name)
        return self._with_arguments(piece, call.number)

    def _with_arguments(self, piece: Json, number: int) -> Json:
        visible = dict(piece)
        if "index" in piece:
            visible["index"] = self._first_index + number
        if arguments := as_object(piece.get("function")).get("arguments"):
            text = arguments if type(arguments) is str else encode(arguments).decode()
            if (shown := self._screen.arguments(number, text)) != text:
                visible["function"] = {**piece["function"], "arguments": shown}
        return visible

    def _end_calls(self) -> list[Json]:
        pieces = [piece for call in self._calls if call.held is not None and (piece := self._open(call))]
        for call in self._calls:
            if call.number is not None and (rest := self._screen.end_arguments(call.number)):
                pieces.append({"index": self._first_index + call.number, "function": {"arguments": rest}})
        return pieces


def _envelope(data: Json) -> Json:
    return {key: data[key] for key in ("id", "object", "created", "model") if key in data} if data.get("id") else {}


def _says_something(choice: Json) -> bool:
    return any(as_object(choice.get("delta")).values())
