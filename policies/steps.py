"""Cuts a history into steps, pairs results with their calls, and hashes what came before each turn."""

import re
from functools import lru_cache
from hashlib import sha256

import msgspec

from gistline.policies.conversation import Call, Message, Result, Step, Text
from gistline.policies.text_protocol import find_action, find_spans

DIGEST_BYTES = 16
_UNKNOWN_CALL = Call("", "", "")
_CANONICAL_JSON = msgspec.json.Encoder(order="sorted")

_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}\.?"
_CLOCK = re.compile(
    r"\b\d{4}[-/]\d\d?[-/]\d\d?T?|\b\d\d?[/.]\d\d?[/.]\d{4}\b|\d{4}年\d\d?月\d\d?日"
    r"|(?<!\d)\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AaPp][Mm]\b)?"
    rf"|\b{_MONTH} \d\d?(?:st|nd|rd|th)?,? \d{{4}}|\b\d\d? {_MONTH} \d{{4}}"
    r"|\b(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day\b"
)
_CLOCK_WORDS = re.compile(
    r"\b(?:current|today|now|it is|it's|timestamp)|^\W*(?:date|time|datetime)\b ?(?:[:>=]|and time|is)|^\W*\d"
    r"|现在|今天|当前|現在|今日",
    re.IGNORECASE,
)
_LONGEST_MASKED_PROMPT = 200_000
# DSPy lists its tools in the newest user message only, so each message loses that field a turn later.
_MOVING_TOOL_LIST = re.compile(r'^(?:<tools>|\[\[ ## tools ## \]\])\n\[".*\n(?:</tools>\n)?\n', re.MULTILINE)


def digest(*parts: bytes) -> bytes:
    return sha256(b"\xff".join(parts)).digest()[:DIGEST_BYTES]  # 0xFF occurs in no UTF-8 text


def calls_digest(calls: list[Call]) -> bytes:
    """The same however a framework re-serialises the arguments or renames the ids."""
    return digest(*[part for call in calls for part in (call.name.encode(), _canonical(call.arguments))])


def _canonical(arguments: str) -> bytes:
    try:
        return _CANONICAL_JSON.encode(msgspec.json.decode(arguments or "{}"))
    except (msgspec.DecodeError, RecursionError):
        return arguments.encode()


def split_steps(messages: list[Message]) -> list[Step]:
    steps: list[Step] = []
    inputs: list[Message] = []
    history = b""
    ids: dict[str, bytes] = {}

    def close(turn: Message | None) -> None:
        previous = steps[-1].turn if steps else None
        steps.append(Step(inputs, _results(inputs, previous, ids), turn, history))

    for message in messages:
        message.digest = _message_digest(message)
        if message.role == "assistant":
            close(message)
            inputs = []
        else:
            inputs.append(message)
        history = digest(history, message.digest)
    close(None)
    return steps


@lru_cache(maxsize=128)
def _without_clock(prompt: str) -> str:
    """Other dates, such as a customer's, tell conversations apart."""
    if prompt.startswith("x-anthropic-billing-header:"):  # Claude Code's, with a checksum of each request
        prompt = prompt.partition("\n")[2]
    return "\n".join(_CLOCK.sub("", line) if _CLOCK_WORDS.search(line) else line for line in prompt.split("\n"))


def _message_digest(message: Message) -> bytes:
    text = message.text.strip()
    if message.role == "system" and len(text) <= _LONGEST_MASKED_PROMPT:
        text = _without_clock(text)
    elif message.role == "user" and ("<tools>" in text or "## tools ##" in text):
        text = _MOVING_TOOL_LIST.sub("", text)
    calls = calls_digest(message.calls) if message.calls else b""
    return digest(message.role.encode(), text.encode(), calls, message.media)


def _results(inputs: list[Message], previous: Message | None, ids: dict[str, bytes]) -> list[Result]:
    results = []
    unanswered = list(previous.calls) if previous else []
    for message in inputs:
        if message.role == "tool":
            call = _take_call(unanswered, message.call_id)
            source = message.texts[0] if message.texts else Text("", ())
            name = _result_id(message.digest, ids)
            results.append(Result(name, source.value, call, source, 0, False, bool(message.media)))
        elif message.role == "user" and previous:
            for source in message.texts:
                for start, end, implied_tool in find_spans(source.value):
                    text = source.value[start:end]
                    action = find_action(previous.text)  # with no action, the user pasted this
                    call = Call("", implied_tool or action.name, action.arguments) if action else _UNKNOWN_CALL
                    results.append(
                        Result(_result_id(digest(text.encode()), ids), text, call, source, start, True, False)
                    )
    return results


def _take_call(unanswered: list[Call], call_id: str) -> Call:
    """Ids may repeat or be empty, so each call is used once, in order."""
    for position, call in enumerate(unanswered):
        if call.id == call_id:
            return unanswered.pop(position)
    return _UNKNOWN_CALL


def _result_id(content: bytes, taken: dict[str, bytes]) -> str:
    """Named by content, so that the id outlives trimming. Six digits cost two tokens."""
    number = int.from_bytes(content[:8]) % 900_000 + 100_000
    while taken.setdefault(name := f"r{number}", content) != content:
        number += 1
    return name
