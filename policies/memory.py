"""What the proxy derived for a conversation, found again from the history that the client resends.

A note belongs to one step. It is filed under the credential and the hash of the history before the step's turn, and
it names the reply that it came with, so that retries and branches keep their own notes. Notes are never changed, and
the first one filed wins, so every replica reads the same.
"""

import re
from collections.abc import Mapping, Sequence
from itertools import dropwhile
from typing import Protocol, TypeVar

import msgspec

from gistline.policies.conversation import Call, Conversation, Message, Step
from gistline.policies.steps import calls_digest, digest

T = TypeVar("T")

Counts = Mapping[int, int]

MOST_NOTES_PER_KEY = 64
_TRAIL_ITEM = 6
_LONGEST_TRAIL = 1024
_NOT_A_WORD = re.compile(r"\\[nt]|[\W_]")


class StoreError(Exception):
    """The store cannot be reached or read."""


class Store(Protocol):
    """Lists of values by key, in the order in which they were added. Apart from those, sums by key."""

    async def read(self, keys: Sequence[bytes]) -> Mapping[bytes, Sequence[bytes]]: ...

    async def append(self, rows: Sequence[tuple[bytes, bytes]]) -> None: ...

    async def counts(self, keys: Sequence[bytes]) -> Sequence[Counts]: ...

    async def count(self, additions: Mapping[bytes, Counts]) -> None: ...

    async def close(self) -> None: ...


class Signature(msgspec.Struct, array_like=True):
    """Recognises a reply when the client sends it back."""

    action: bytes
    call_ids: bytes
    anchors: list[str]
    """Words that survive when a framework renders the turn again in its own format."""

    @classmethod
    def of(cls, text: str, calls: list[Call]) -> "Signature":
        if calls:
            phrases = [call.name for call in calls] + [value for call in calls for value in _string_values(call)]
        else:
            phrases = [line for line in text.rpartition("</think>")[2].splitlines() if line.strip()][-3:]
        anchors = [anchor for phrase in phrases[:12] if (anchor := _NOT_A_WORD.sub("", phrase[:200]))]
        return cls(_action(text, calls), _call_ids(calls), anchors)


class _Row(msgspec.Struct, array_like=True):
    kind: str
    system: bytes
    reply: Signature | None
    trail: bytes
    """Short hashes of the whole history; only in rows filed for clients that trim."""
    note: msgspec.Raw


_ROW = msgspec.msgpack.Decoder(_Row)


class Memory:
    def __init__(self, store: Store, credential: bytes, conversation: Conversation) -> None:
        self.store, self.credential, self._conversation = store, credential, conversation
        self._rows: dict[Step, list[_Row]] | None = None
        self._unsaved: list[tuple[bytes, bytes]] = []
        self._exact_system = b""

    async def load(self, kind: str, note_type: type[T]) -> dict[Step, T]:
        if self._rows is None:
            self._rows = await self._read()
        notes = {}
        for step, rows in self._rows.items():
            if row := self._best([row for row in rows if row.kind == kind], step):
                notes[step] = msgspec.msgpack.decode(row.note, type=note_type)
        return notes

    def add(self, kind: str, step: Step, note: object, reply: Signature | None = None) -> None:
        """File a note on `save`. Without `reply` it holds whatever the model answered."""
        row = _Row(kind, self._system(), reply, b"", msgspec.Raw(msgspec.msgpack.encode(note)))
        self._unsaved.append((self._key(step), msgspec.msgpack.encode(row)))
        row.trail = self._trail(step)
        self._unsaved.append((self._local_key(step), msgspec.msgpack.encode(row)))

    async def save(self) -> None:
        rows, self._unsaved = self._unsaved, []
        if rows:
            await self.store.append(rows)

    async def settle(self) -> None:
        """Save, and read again on the next `load`: another replica may have filed its note first."""
        await self.save()
        self._rows = None

    async def value(self, name: bytes) -> bytes | None:
        """What was kept for this credential, apart from any conversation."""
        key = digest(b"value", self.credential, name)
        return next(iter((await self.store.read([key])).get(key, ())), None)

    async def keep_value(self, name: bytes, value: bytes) -> None:
        await self.store.append([(digest(b"value", self.credential, name), value)])

    async def _read(self) -> dict[Step, list[_Row]]:
        keys = {step: self._key(step) for step in self._conversation.steps}
        stored = await self.store.read(list(keys.values()))
        found = {step: [_ROW.decode(row) for row in stored[key]] for step, key in keys.items() if key in stored}
        # A question alone does not tell conversations apart, so only steps from the first result on are looked for.
        known_by_results = dropwhile(lambda step: not step.results, keys)
        local_keys = {step: self._local_key(step) for step in known_by_results if step.turn and step not in found}
        if local_keys:
            stored = await self.store.read(list(local_keys.values()))
            for step, key in local_keys.items():
                if key in stored:
                    trail = self._trail(step)
                    found[step] = [row for row in map(_ROW.decode, stored[key]) if _is_trimmed(trail, row.trail)]
        return found

    def _best(self, rows: list[_Row], step: Step) -> _Row | None:
        rows = [row for row in rows if row.reply is None or (step.turn and _is_reply(row.reply, step.turn))]
        if len(rows) < 2:
            return rows[0] if rows else None
        ids, system = _call_ids(step.turn.calls if step.turn else []), self._system()
        return max(rows, key=lambda row: (row.reply is not None and row.reply.call_ids == ids, row.system == system))

    def _key(self, step: Step) -> bytes:
        return digest(b"history", self.credential, step.history)

    def _local_key(self, step: Step) -> bytes:
        """Made only of what a client keeps for as long as it keeps the step."""
        messages = self._conversation.messages
        system = messages[0].digest if messages and messages[0].role == "system" else b""
        ids = "".join(message.call_id for message in step.inputs).encode()
        return digest(b"step", self.credential, system, ids, *(message.digest for message in step.inputs))

    def _trail(self, step: Step) -> bytes:
        digests = []
        for message in self._conversation.messages:
            if message is step.turn:
                break
            digests.append(message.digest[:_TRAIL_ITEM])
        if len(digests) > _LONGEST_TRAIL:
            del digests[8 : 8 - _LONGEST_TRAIL]  # trimming keeps the opening and the end
        return b"".join(digests)

    def _system(self) -> bytes:
        """The system prompt with its clock, to prefer a note made under the very same one."""
        if not self._exact_system:
            prompts = (message.text.encode() for message in self._conversation.messages if message.role == "system")
            self._exact_system = digest(*prompts)
        return self._exact_system


def _action(text: str, calls: list[Call]) -> bytes:
    return calls_digest(calls) if calls else digest(text.strip().encode())


def _call_ids(calls: list[Call]) -> bytes:
    return digest(*(call.id.encode() for call in calls))


def _string_values(call: Call) -> list[str]:
    return [value.partition("\\u")[0] for value in call.string_values]


def _is_reply(reply: Signature, turn: Message) -> bool:
    if reply.action == _action(turn.text, turn.calls):
        return True
    if turn.calls or not reply.anchors:
        return False
    words = _NOT_A_WORD.sub("", turn.text)
    return all(anchor in words for anchor in reply.anchors)


def _is_trimmed(trail: bytes, original: bytes) -> bool:
    """Whether a history is the original with messages left out, and nothing of its own."""
    position = 0
    for offset in range(0, len(trail), _TRAIL_ITEM):
        position = original.find(trail[offset : offset + _TRAIL_ITEM], position)
        if position < 0:
            return False
        position += _TRAIL_ITEM
    return True
