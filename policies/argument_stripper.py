"""Removes one top-level member from a JSON object that arrives in pieces."""

import re

import msgspec

_STRUCTURE = re.compile(r'["{}\[\],:]')
_IN_STRING = re.compile(r'["\\]')


class ArgumentStripper:
    """Holds back only a member's key, until it is known, and the member being removed. The rest leaves as it comes."""

    def __init__(self, name: str) -> None:
        self._key = f'"{name}"'
        self._depth = 0
        self._in_string = self._escaped = False
        self._state = "before"  # then key, and keep or drop, for each member; then after
        self._held: list[str] = []
        self._out: list[str] = []
        self._separator = ""
        self._kept_any = False
        self._lead = ""
        self.value: str | None = None
        """The removed string, once it is whole."""
        self.removed = ""

    @property
    def closed(self) -> bool:
        return self._state == "after"

    def feed(self, piece: str) -> str:
        position = 0
        while position < len(piece):
            if self._escaped:
                self._escaped = False
                self._take(piece[position])
                position += 1
                continue
            found = (_IN_STRING if self._in_string else _STRUCTURE).search(piece, position)
            if not found:
                self._take(piece[position:])
                break
            self._take(piece[position : found.start()])
            self._mark(found[0])
            position = found.end()
        out = "".join(self._out)
        self._out.clear()
        return out

    def end(self) -> str:
        """What is left of an object that was cut off."""
        held = "".join(self._held)
        self._held.clear()
        if self._state == "drop":
            self.removed += held
        elif self._state == "key" and not self._key.startswith(held.strip()):
            return self._separator + held
        return ""

    def _take(self, text: str) -> None:
        (self._held if self._state in ("key", "drop") else self._out).append(text)

    def _mark(self, mark: str) -> None:
        if self._state == "after":
            self._take(mark)
            if mark == "{" and not (self._kept_any or self.removed):  # some servers open a call with "{}"
                self._state, self._depth = "key", 1
        elif mark == "\\":
            self._escaped = True
            self._take(mark)
        elif mark == '"':
            self._in_string = not self._in_string
            self._take(mark)
        elif self._state == "before":
            self._take(mark)
            self._state, self._depth = ("key", 1) if mark == "{" else ("after", 0)
        elif self._depth == 1 and mark in ",}":
            self._end_member()
            self._state, self._separator = ("key", "," if self._kept_any else "") if mark == "," else ("after", "")
            if mark == "}":
                self._out.append(mark)
        elif self._depth == 1 and mark == ":" and self._state == "key":
            self._end_key()
        else:
            self._depth += (mark in "{[") - (mark in "}]")
            self._take(mark)

    def _end_key(self) -> None:
        key = "".join(self._held)
        self._held.clear()
        if key.strip() == self._key:
            self._state = "drop"
            if not self._kept_any and not self.removed:
                self._lead = key[: len(key) - len(key.lstrip())]
            self.removed += f"{self._key}:"
            return
        if self.removed and not self._kept_any:
            key = self._lead + key.lstrip()  # the first member left takes the removed one's place
        self._out += [self._separator, key, ":"]
        self._state, self._kept_any = "keep", True

    def _end_member(self) -> None:
        held = "".join(self._held)
        self._held.clear()
        if self._state == "key":
            self._out += [self._separator, held]
        elif self._state == "drop":
            self.removed += held
            try:
                self.value = msgspec.json.decode(held, type=str)
            except (msgspec.DecodeError, RecursionError):
                self.value = self.value or ""


def with_member(arguments: str, name: str, value: str) -> str:
    """The reverse: the object with a member put first, and its other bytes as they were."""
    rest = arguments.lstrip()[1:].lstrip() or "}"
    separator = "" if rest[0] == "}" else ","
    return f'{{"{name}":{msgspec.json.encode(value).decode()}{separator}{rest}'
