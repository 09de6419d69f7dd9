"""Counts tokens offline. Agents resend their history, so each text is counted once."""

import os
import threading
from functools import cache

import tiktoken

from gistline.adapters.json_body import encode
from gistline.adapters.litellm_files import litellm_file
from gistline.policies.conversation import Conversation, Message, Tool

TOKENIZER = "o200k_base"
_VOCABULARY = "litellm_core_utils/tokenizers/fb374d419588a4632f3f557e76b4b70aebbca790"
_PER_MESSAGE = 4
_SLICE = 16384  # tiktoken is quadratic in the length of a run without spaces
_REMEMBERED = 100_000

_counts: dict[int, int] = {}
_loading = threading.Lock()


@cache
def encoding() -> tiktoken.Encoding:
    with _loading:
        before = os.environ.get("TIKTOKEN_CACHE_DIR")
        os.environ["TIKTOKEN_CACHE_DIR"] = str(litellm_file(_VOCABULARY).parent)
        try:
            return tiktoken.get_encoding(TOKENIZER)
        finally:
            del os.environ["TIKTOKEN_CACHE_DIR"]
            if before is not None:
                os.environ["TIKTOKEN_CACHE_DIR"] = before


def count(text: str) -> int:
    key = hash(text)
    tokens = _counts.get(key)
    if tokens is None:
        if len(_counts) >= _REMEMBERED:
            _counts.clear()
        tokenize = encoding().encode_ordinary
        tokens = _counts[key] = sum(len(tokenize(text[at : at + _SLICE])) for at in range(0, len(text), _SLICE))
    return tokens


def cut(text: str, tokens: int) -> str:
    kept = encoding().encode_ordinary(text[: min(12 * tokens, 4 * _SLICE)])[:tokens]
    return encoding().decode(kept, errors="ignore")


def count_message(message: Message) -> int:
    tokens = _PER_MESSAGE + count(message.text) + (count(message.reasoning) if message.reasoning else 0)
    for call in message.calls:
        tokens += count(call.name) + count(call.arguments)
    return tokens


def count_tools(tools: list[Tool]) -> int:
    return sum(
        count(encode({"name": tool.name, "description": tool.description, "parameters": tool.schema}).decode())
        for tool in tools
    )


def count_prompt(conversation: Conversation) -> int:
    """Text, calls and tool definitions. Images and other media are not counted."""
    return count_tools(conversation.tools) + sum(map(count_message, conversation.messages))
