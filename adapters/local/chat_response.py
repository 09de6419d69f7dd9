"""Writes what a local model generates in OpenAI's shapes, as chunks or as one body."""

import secrets
import time
from dataclasses import dataclass

from gistline.adapters import sse
from gistline.adapters.local.chat_request import ChatRequest
from gistline.policies.conversation import Json
from gistline.policies.upstream import Frame


@dataclass(slots=True)
class Piece:
    choice: int
    delta: Json
    logprobs: list[Json] | None = None
    finish_reason: str | None = None


def usage_of(prompt: int, cached: int, completion: int) -> Json:
    return {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "total_tokens": prompt + completion,
        "prompt_tokens_details": {"cached_tokens": cached},
    }


class ChatResponse:
    def __init__(self, chat: ChatRequest, model: str) -> None:
        self._chat = chat
        self._envelope = {
            "id": f"chatcmpl-{secrets.token_hex(12)}",
            "object": "chat.completion.chunk" if chat.stream else "chat.completion",
            "created": int(time.time()),
            "model": model,
        }
        self._pieces: list[list[Piece]] = [[] for _ in range(chat.n)]

    def chunk(self, piece: Piece) -> Frame:
        logprobs = {"content": piece.logprobs, "refusal": None} if piece.logprobs else None
        choice = {"index": piece.choice, "delta": piece.delta, "logprobs": logprobs}
        usage = {"usage": None} if self._chat.stream_options.include_usage else {}
        return sse.frame({**self._envelope, "choices": [{**choice, "finish_reason": piece.finish_reason}], **usage})

    def ending(self, usage: Json) -> list[Frame]:
        if self._chat.stream_options.include_usage:
            return [sse.frame({**self._envelope, "choices": [], "usage": usage}), sse.DONE]
        return [sse.DONE]

    def add(self, piece: Piece) -> None:
        self._pieces[piece.choice].append(piece)

    def whole(self, usage: Json) -> Json:
        return {**self._envelope, "choices": [self._whole_choice(pieces) for pieces in self._pieces], "usage": usage}

    def _whole_choice(self, pieces: list[Piece]) -> Json:
        content, reasoning = ("".join(p.delta.get(key, "") for p in pieces) for key in ("content", "reasoning_content"))
        calls: list[Json] = []
        for call in (call for piece in pieces for call in piece.delta.get("tool_calls", ())):
            if "id" in call:
                calls.append({"id": call["id"], "type": "function", "function": call["function"]})
            else:
                calls[-1]["function"]["arguments"] += call["function"]["arguments"]
        message: Json = {"role": "assistant", "content": content or (None if calls else ""), "refusal": None}
        message |= {key: value for key, value in (("reasoning_content", reasoning), ("tool_calls", calls)) if value}
        tokens = [token for piece in pieces for token in piece.logprobs or ()]
        return {
            "index": pieces[-1].choice,
            "message": message,
            "logprobs": {"content": tokens, "refusal": None} if self._chat.logprobs else None,
            "finish_reason": pieces[-1].finish_reason,
        }
