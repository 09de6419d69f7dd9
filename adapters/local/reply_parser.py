"""Splits a model's text, as it arrives, into the deltas of reasoning, content and tool calls.

The grammar fixes how a call is spelled, so the parser only has to find its head and the end of its arguments.
"""

import secrets
from collections.abc import Callable, Collection

from gistline.adapters.local.call_formats import END_THINK, THINK
from gistline.adapters.local.chat_request import ChatRequest
from gistline.adapters.local.prompts import PLAIN_STOPS, Prompt
from gistline.policies.conversation import Json


class ReplyParser:
    def __init__(self, chat: ChatRequest, prompt: Prompt) -> None:
        form, names = prompt.call_format, [function.name for function in chat.callable_functions]
        self.calls, self.hit_stop = 0, False
        self._heads = {form.head(name): name for name in names}
        self._later_heads = {form.head(name, is_first=False): name for name in names if form.between}
        self._heads_in_text = {} if form.is_bare or chat.reply_schema else self._heads
        self._opener, self._stops = form.opener, [stop for stop in (*chat.stop, *PLAIN_STOPS * prompt.is_plain) if stop]
        self.markup = "".join([THINK, END_THINK, *self._heads])
        self._state: Callable[[], None] = self._in_reasoning if prompt.is_thinking else self._at_start
        self._has_thought, self._strips_start, self._is_last = False, prompt.is_plain, False
        self._text = self._maybe_stop = ""
        self._deltas: list[Json] = []
        self._depth, self._in_string, self._is_escaped = 0, False, False

    @property
    def held(self) -> int:
        """How many of the last characters have not been given out."""
        return len(self._text) + len(self._maybe_stop)

    def feed(self, text: str, is_last: bool = False) -> list[Json]:
        self._text, self._is_last, self._deltas = self._text + text, is_last, []
        state = None
        while state != self._state and not self.hit_stop:
            state = self._state
            state()
        return self._deltas

    def _at_start(self) -> None:
        text = self._text.lstrip()
        if self._has_thought or self._strips_start:
            self._text = text
        markers = [*self._heads] if self._has_thought else [THINK, *self._heads]
        if marker := next((marker for marker in markers if text.startswith(marker)), None):
            self._text = text[len(marker) :]
            if marker == THINK:
                self._state = self._in_reasoning
            else:
                self._open_call(self._heads[marker])
        elif self._is_last or (text and not any(marker.startswith(text) for marker in markers)):
            self._state = self._in_content

    def _in_reasoning(self) -> None:
        if not self._has_thought:
            self._text = self._text.lstrip()
        text, marker = self._take_until([END_THINK])
        if text:
            self._deltas.append({"reasoning_content": text})
        self._has_thought |= bool(text or marker)
        if marker:
            self._state = self._at_start

    def _in_content(self) -> None:
        text, head = self._take_until(self._heads_in_text)
        if self._is_last and self._heads_in_text and self._opener in text:  # cut off before the arguments
            text = text.partition(self._opener)[0].rstrip()
        text = self._maybe_stop + text
        end, stop = _find(text, self._stops, may_continue=not head and not self._is_last)
        self._maybe_stop, self.hit_stop = text[end:], bool(stop)
        if end:
            self._deltas.append({"content": text[:end]})
        if head and not stop:
            self._open_call(self._heads[head])

    def _open_call(self, name: str) -> None:
        call = {"index": self.calls, "id": f"call_{secrets.token_hex(12)}", "type": "function"}
        self._deltas.append({"tool_calls": [{**call, "function": {"name": name, "arguments": ""}}]})
        self.calls, self._state = self.calls + 1, self._in_arguments

    def _in_arguments(self) -> None:
        end = len(self._text)
        for position, letter in enumerate(self._text):
            if self._in_string:
                self._in_string = self._is_escaped or letter != '"'
                self._is_escaped = not self._is_escaped and letter == "\\"
                continue
            self._in_string = letter == '"'
            self._depth += (letter == "{") - (letter == "}")
            if letter == "}" and not self._depth:
                end, self._state = position + 1, self._after_call
                break
        arguments, self._text = self._text[:end], self._text[end:]
        if arguments:
            self._deltas.append({"tool_calls": [{"index": self.calls - 1, "function": {"arguments": arguments}}]})

    def _after_call(self) -> None:
        if head := self._take_until(self._later_heads)[1]:
            self._open_call(self._later_heads[head])

    def _take_until(self, markers: Collection[str]) -> tuple[str, str]:
        """The text that is surely before any marker, and the marker if one has come. Space before it is dropped."""
        end, marker = _find(self._text, markers, may_continue=not self._is_last)
        text = self._text[:end]
        if marker or (markers and not self._is_last):
            text = text.rstrip()
        self._text = self._text[end + len(marker) if marker else len(text) :]
        return text, marker


def _find(text: str, markers: Collection[str], may_continue: bool) -> tuple[int, str]:
    """The first marker and where it starts; failing that, where one could be starting."""
    if found := [(text.find(marker), marker) for marker in markers if marker in text]:
        return min(found)
    starts = range(len(text) if may_continue else 0)
    return next((at for at in starts if any(marker.startswith(text[at:]) for marker in markers)), len(text)), ""
