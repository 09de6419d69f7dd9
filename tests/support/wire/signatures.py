"""Claude's thinking signatures. Each is three hashes: of its text, of its prefix and of the thinking before it."""

from tests.support.wire.base import digest

BINDING_BETA = "thinking-binding-controls-2026-08-01"
_MISMATCH = (
    " The block is bound to a different conversation. Remove the block, or set"
    ' `thinking.block_binding.prefix_mismatch_behavior` to "drop_block". That setting requires the'
    f" `{BINDING_BETA}` value in the `anthropic-beta` header."
)


def is_bound(body):
    return "-5-5" in body["model"]


def unmarked(block):
    """A block or a tool without cache marks and nulls, with text content spelled one way."""
    plain = {key: value for key, value in block.items() if key != "cache_control" and value is not None}
    return {**plain, "content": [*map(unmarked, blocks_of(plain["content"]))]} if "content" in plain else plain


def blocks_of(content):
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return [content] if isinstance(content, dict) else content or []


class Transcript:
    """Reads a request in order, and then signs the reply's thinking."""

    def __init__(self, body, betas):
        self._prefix = [unmarked(tool) for tool in body.get("tools") or []]
        self._is_bound, self._last_thought = is_bound(body), None
        binding = (body.get("thinking") or {}).get("block_binding")
        self._drops = (binding or {}).get("prefix_mismatch_behavior") == "drop_block"
        self.dropped, self.faults = [], []
        if binding is not None and BINDING_BETA not in betas:
            self.faults.append("thinking.block_binding: Extra inputs are not permitted")

    def add(self, role, block):
        self._prefix.append((role, unmarked(block)))

    def admit(self, path, thinking, signature):
        """Whether the model sees this thinking."""
        text, prefix, before, *_ = [*(signature or "").split("."), "", ""]
        invalid = f"{path}: Invalid `signature` in `thinking` block."
        # The oldest blocks may be left out, but none from the middle.
        is_in_place = prefix == digest(self._prefix) and self._last_thought in (None, before)
        if text != digest(thinking):
            self.faults.append(invalid)
        elif is_in_place or not self._is_bound:
            self._last_thought = digest(signature)
            return True
        elif self._drops:
            self.dropped.append({"type": "thinking_dropped", "path": path, "reason": "prefix_binding_mismatch"})
        else:
            self.faults.append(invalid + _MISMATCH)
        return False

    def sign(self, thinking):
        return f"{digest(thinking)}.{digest(self._prefix)}.{self._last_thought or 'first'}"
