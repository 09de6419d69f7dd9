"""Separates what the model wrote for the client from what it wrote for the proxy, in any dialect."""

import re
from dataclasses import dataclass

from gistline.policies.argument_stripper import ArgumentStripper
from gistline.policies.conversation import Call, Json
from gistline.policies.tag_filter import TagFilter
from gistline.policies.text_protocol import find_action

_LEADS_ON = re.compile(r"(?:[:：]\**|(</(?!think|answer)\w+>))\s*\Z")


@dataclass(slots=True, frozen=True)
class Carrier:
    """An extra argument of the named functions or, where none is named, a tag in the reply's text."""

    name: str
    functions: frozenset[str] = frozenset()


class Screen:
    """Filters one upstream response. A dialect passes each piece of text and each call through it."""

    def __init__(
        self, carrier: Carrier | None, recall_tool: str = "", recall_tag: str = "", hides_clearing: bool = False
    ) -> None:
        self.hides_clearing = self.hid_more = hides_clearing
        self.has_built_in_call = False
        """The client must run something that is no function, such as a shell call."""
        self._carrier, self._recall_tool, self._recall_tag = carrier, recall_tool, recall_tag
        tags = [name for name in (carrier.name if carrier and not carrier.functions else "", recall_tag) if name]
        self._tags = TagFilter(tags, last=recall_tag) if tags else None
        self._strippers: list[ArgumentStripper | None] = []
        self._calls: list[tuple[str, str, list[str]]] = []
        self._text: list[str] = []
        self._is_unwrapped = False

    def text(self, piece: str) -> str:
        shown = self._tags.feed(piece) if self._tags else piece
        self._text.append(shown)
        return shown

    def end_text(self, cut_off: bool) -> str:
        shown = self._tags.end(cut_off) if self._tags else ""
        if self._tags and self._tags.ends_in_a_tag:
            before = self.shown_text + shown
            # After "Final Answer:", or as a report's last section, a conclusion is the answer itself.
            if (lead := _LEADS_ON.search(before[-100:])) and not find_action(before):
                name, content = self._tags.give_back()
                self._is_unwrapped = not lead[1]
                shown += content if self._is_unwrapped else f"<{name}>{content}</{name}>"
        self._text.append(shown)
        return shown

    def hides(self, name: str) -> bool:
        is_hidden = self.is_added_tool(name)
        self.hid_more |= is_hidden
        return is_hidden

    def is_added_tool(self, name: str) -> bool:
        return bool(name) and name == self._recall_tool

    def client_schema(self, name: str, schema: Json) -> Json:
        """The function's schema without the added argument."""
        if not self._carrier or name not in self._carrier.functions:
            return schema
        added = self._carrier.name
        properties = {key: value for key, value in schema.get("properties", {}).items() if key != added}
        return {
            **schema,
            "properties": properties,
            "required": [key for key in schema.get("required", ()) if key != added],
        }

    def may_hide(self, start_of_name: str) -> bool:
        return bool(self._recall_tool) and self._recall_tool.startswith(start_of_name)

    def open_call(self, call_id: str, name: str) -> int:
        """Registers a call that the client will see, and numbers it from 0."""
        carrier = self._carrier
        self._strippers.append(ArgumentStripper(carrier.name) if carrier and name in carrier.functions else None)
        self._calls.append((call_id, name, []))
        return len(self._calls) - 1

    def arguments(self, number: int, piece: str) -> str:
        stripper = self._strippers[number]
        shown = stripper.feed(piece) if stripper else piece
        self._calls[number][2].append(shown)
        return shown

    def end_arguments(self, number: int) -> str:
        stripper = self._strippers[number]
        shown = stripper.end() if stripper else ""
        self._calls[number][2].append(shown)
        return shown

    def whole_text(self, text: str, cut_off: bool) -> str:
        return self.text(text) + self.end_text(cut_off)

    def whole_call(self, call_id: str, name: str, arguments: str) -> str:
        number = self.open_call(call_id, name)
        return self.arguments(number, arguments) + self.end_arguments(number)

    @property
    def filters_text(self) -> bool:
        return self._tags is not None

    @property
    def shown_text(self) -> str:
        return "".join(self._text)

    @property
    def shown_calls(self) -> list[Call]:
        return [Call(call_id, name, "".join(pieces)) for call_id, name, pieces in self._calls]

    @property
    def removed(self) -> str:
        from_calls = "".join(stripper.removed for stripper in self._strippers if stripper)
        return from_calls + (self._tags.removed if self._tags else "")

    @property
    def changed_anything(self) -> bool:
        return self.hid_more or bool(self.removed) or self._is_unwrapped

    @property
    def conclusions(self) -> list[str]:
        written = [stripper.value for stripper in self._strippers if stripper and stripper.value is not None]
        return written + (self._tagged(self._carrier.name) if self._carrier else [])

    @property
    def conclusion_is_broken(self) -> bool:
        if self._tags and self._tags.unclosed:
            return True
        return any(stripper.removed and not stripper.closed for stripper in self._strippers if stripper)

    @property
    def recall_tags(self) -> list[str]:
        return self._tagged(self._recall_tag)

    def _tagged(self, name: str) -> list[str]:
        return [content for tag, content in self._tags.found if tag == name] if self._tags else []
