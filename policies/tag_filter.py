"""Removes the proxy's tags from a reply that arrives in pieces."""

import re
from collections.abc import Collection

LONGEST_TAG = 4000
_THINK = re.compile(r"<(/?)think>")
_RESULT_ID = re.compile(r"\d{6}")


class TagFilter:
    """Holds back only what could be the start of a tag, and a tag's content until it closes."""

    def __init__(self, names: Collection[str], last: str = "") -> None:
        """`last` names the tag that asks for a result. Nothing after it is shown."""
        self._openings = [f"<{name}>" for name in names]
        self._opening = re.compile("|".join(map(re.escape, self._openings)))
        self._last = last
        self._buffer = ""
        self._inside = ""
        self._skip_space = self._stopped = self._thinking = self._has_spoken = False
        self._shown_tail = ""
        self._leading_space: str | None = ""
        self.found: list[tuple[str, str]] = []
        """Name and content of each whole tag."""
        self.ends_in_a_tag = False
        self.unclosed = False
        self.removed = ""

    def feed(self, piece: str) -> str:
        self._buffer += piece
        shown: list[str] = []
        while not self._stopped and (self._close_tag(shown) if self._inside else self._open_tag(shown)):
            pass
        return "".join(shown)

    def end(self, cut_off: bool) -> str:
        shown: list[str] = []
        while self._inside and not cut_off:
            self._abandon_tag()
            shown.append(self.feed(""))
        rest, self._buffer = self._buffer, ""
        if self._inside or self._stopped or (cut_off and len(rest) > 1):
            self.unclosed |= bool(self._inside)
            self.removed += rest
        else:
            self._show(rest, shown)
        if not self.removed:
            shown.append(self._leading_space or "")
        self._inside, self._leading_space = "", None
        return "".join(shown)

    def give_back(self) -> tuple[str, str]:
        """The name and content of the last tag, which was not meant for the proxy after all."""
        (name, content), self.ends_in_a_tag = self.found.pop(), False
        self.removed = self.removed.removesuffix(f"<{name}>{content}</{name}>")
        return name, content

    def _open_tag(self, shown: list[str]) -> bool:
        if opening := self._opening.search(self._buffer):
            self._show(self._buffer[: opening.start()], shown)
            self._inside, self._buffer = opening[0][1:-1], self._buffer[opening.end() :]
            self.removed += opening[0]
            return True
        start = self._buffer.rfind("<")
        if start < 0 or not any(opening.startswith(self._buffer[start:]) for opening in self._openings):
            start = len(self._buffer)
        self._show(self._buffer[:start], shown)
        self._buffer = self._buffer[start:]
        return False

    def _close_tag(self, shown: list[str]) -> bool:
        name = self._inside
        end = re.search(f"</{name}>|<{name}>|</think>", self._buffer[:LONGEST_TAG])
        if end is None:
            if len(self._buffer) < LONGEST_TAG:
                return False
            self._abandon_tag()
        elif name == self._last and self._has_spoken and not _RESULT_ID.search(self._buffer, 0, end.start()):
            self._inside, self.removed = "", self.removed.removesuffix(f"<{name}>")
            self._show(f"<{name}>", shown)  # a word of the answer, as in a table of precision and recall
        elif end[0] == f"</{name}>":
            if not self._thinking:
                self.found.append((name, self._buffer[: end.start()]))
                self.ends_in_a_tag = name != self._last
            self.removed += self._buffer[: end.end()]
            self._buffer, self._inside = self._buffer[end.end() :], ""
            self._skip_space, self._stopped = True, name == self._last and not self._thinking
        else:
            self._inside = ""  # the model only mentioned the tag while thinking
        return True

    def _abandon_tag(self) -> None:
        """A tag that never closes ends with its first line, so that the action after it is not lost."""
        line, _, self._buffer = self._buffer.lstrip().partition("\n")
        self.removed += line
        self._inside, self._skip_space, self.unclosed = "", True, True

    def _follow_thinking(self, text: str) -> None:
        """A tag in the thinking is a draft. Some templates open the thinking themselves, so its end undoes them too."""
        known, text = len(self._shown_tail), self._shown_tail + text
        for mark in _THINK.finditer(text):
            if mark.end() > known:
                known, self._has_spoken = mark.end(), False
                if mark[1] and not self._thinking:
                    self.found.clear()
                self._thinking = not mark[1]
        self._has_spoken |= not self._thinking and bool(text[known:].strip())
        self._shown_tail = text[-len("</think>") :]

    def _show(self, text: str, shown: list[str]) -> None:
        self._follow_thinking(text)
        self.ends_in_a_tag &= not text.strip()
        if self._skip_space:
            text = text.lstrip()
            self._skip_space = not text
        if self._leading_space is not None:
            # White space before an opening tag belongs to the tag.
            if not text.strip():
                self._leading_space += text
                return
            text, self._leading_space = text if self.removed else self._leading_space + text, None
        shown.append(text)
