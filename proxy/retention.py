"""Evidence retention: was what a recorded turn took from earlier results still in the prompt that replay sent?"""

import re
from collections import Counter

from gistline.policies.chunks import URL
from gistline.policies.conversation import Conversation, Message

_NUMBER_OR_ID = re.compile(r"(?<![\w.,-])(?=[\w.,-]*\d)\w[\w.,-]+\w")
_ESCAPE = re.compile(r"\\+u([0-9a-fA-F]{4})|\\+[nt]|\\+")


def _plain(text: str) -> str:
    def unescaped(escape: re.Match[str]) -> str:
        return chr(int(escape[1], 16)) if escape[1] else " " * (escape[0][-1] != "\\")

    return (_ESCAPE.sub(unescaped, text) if "\\" in text else text).lower()


def _words_of(message: Message) -> str:
    return " ".join([message.text, *(call.arguments for call in message.calls)])


def _has(text: str, item: str) -> bool:
    """As a whole, so that 1999 is not found in 19990."""
    at = text.find(item)
    while at >= 0 and (text[at - 1 : at].isalnum() or text[at + len(item) : at + len(item) + 1].isalnum()):
        at = text.find(item, at + 1)
    return at >= 0


def retention(
    original: Conversation, sent: Conversation, turn: Message, answers: list[str], can_recall: bool
) -> Counter[str]:
    """Counts the turn's URLs, ids and numbers, and the gold `answers`, that nothing but results had given it."""
    said = _plain(_words_of(turn))
    items = {*URL.findall(said), *_NUMBER_OR_ID.findall(URL.sub(" ", said)), *map(_plain, filter(None, answers))}
    fates: Counter[str] = Counter()
    if not items or not (results := {result: _plain(result.text) for result in original.results()}):
        return fates
    own = (
        message for message in original.messages if message.role == "assistant" or message in original.steps[0].inputs
    )
    known, prompt = _plain(" ".join(map(_words_of, own))), _plain(" ".join(map(_words_of, sent.messages)))
    for item in items:
        holders = [result for result, text in results.items() if _has(text, item)]
        if not holders or _has(known, item):
            continue
        is_recallable = can_recall and any(result.id in prompt for result in holders)
        fates["in_prompt" if _has(prompt, item) else "by_recall" if is_recallable else "lost"] += 1
    return fates
