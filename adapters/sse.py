"""Server-sent events, cut into frames that keep their exact bytes."""

import re

from gistline.adapters.json_body import encode, parse_object
from gistline.policies.conversation import Json
from gistline.policies.upstream import Frame, ProxyError

LONGEST_FRAME = 64 * 2**20
STREAM_HEADERS = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-cache")]
DONE = Frame(b"data: [DONE]\n\n")
_FRAME_END = re.compile(rb"\n\r?\n|\r\r")


class FrameParser:
    def __init__(self) -> None:
        self._pending = bytearray()

    def feed(self, chunk: bytes) -> list[Frame]:
        pending = self._pending
        scan_from, start = max(0, len(pending) - 2), 0
        pending += chunk
        frames = []
        for end in [found.end() for found in _FRAME_END.finditer(pending, scan_from)]:
            frames.append(_parse(bytes(pending[start:end])))
            start = end
        del pending[:start]
        if len(pending) > LONGEST_FRAME:
            raise ProxyError(502, "bad_upstream_response", "The upstream sent an event that does not end.")
        return frames

    def end(self) -> list[Frame]:
        return [_parse(bytes(self._pending))] if self._pending else []


def _parse(raw: bytes) -> Frame:
    if raw.startswith(b"data: {") and raw.find(b"\n") == len(raw) - 2:
        return Frame(raw, parse_object(raw[6:]))
    data = b"\n".join(line[5:] for line in raw.removeprefix(b"\xef\xbb\xbf").splitlines() if line.startswith(b"data:"))
    return Frame(raw, parse_object(data) if b"{" in data else None)


def frame(data: Json, event: str = "") -> Frame:
    name = f"event: {event}\n".encode() if event else b""
    return Frame(name + b"data: " + encode(data) + b"\n\n", data)


def event(type: str, **fields: object) -> Frame:
    """For the dialects that name each event after its `type`."""
    return frame({"type": type, **fields}, type)


def whole(data: Json) -> Frame:
    """A unary body."""
    return Frame(encode(data), data)
