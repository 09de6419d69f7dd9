"""Picks the next token."""

import secrets
from collections import Counter
from typing import Any

import torch
from llguidance import LLMatcher
from torch import Tensor
from transformers import MinPLogitsWarper, RepetitionPenaltyLogitsProcessor, TopKLogitsWarper, TopPLogitsWarper

from gistline.adapters.dialects.base import wrong_shape
from gistline.adapters.local.chat_request import ChatRequest
from gistline.adapters.local.grammar import check

_GREEDY_BELOW = 1e-5


class Sampler:
    def __init__(self, chat: ChatRequest, generation_config: Any, vocabulary_size: int) -> None:
        def option(name: str, neutral: float) -> Any:
            values = (getattr(chat, name), getattr(generation_config, name, None), neutral)
            return next(value for value in values if value is not None)

        if any(token >= vocabulary_size for token in chat.logit_bias):
            raise wrong_shape(("logit_bias",), f"keyed by token ids below {vocabulary_size}")
        self._chat = chat
        self._random = torch.Generator().manual_seed(secrets.randbits(63) if chat.seed is None else chat.seed % 2**63)
        is_greedy_model = chat.temperature is None and generation_config.do_sample is False
        self._temperature = 0 if is_greedy_model else option("temperature", 1)
        penalty, top_k, top_p, min_p = map(option, ("repetition_penalty", "top_k", "top_p", "min_p"), (1, 0, 1, 0))
        self._repetition: Any = RepetitionPenaltyLogitsProcessor(float(penalty)) if penalty != 1 else None
        self._filters: list[Any] = [
            *([TopKLogitsWarper(top_k)] if top_k > 0 else []),
            *([TopPLogitsWarper(top_p)] if top_p < 1 else []),
            *([MinPLogitsWarper(min_p)] if min_p > 0 else []),
        ]

    def pick(self, logits: Tensor, prompt: list[int], reply: list[int], matcher: LLMatcher | None) -> int:
        chat, scores = self._chat, logits[None].clone()
        if self._repetition:
            scores = self._repetition(torch.tensor([prompt + reply]), scores)
        shifts = dict(chat.logit_bias)
        if chat.presence_penalty or chat.frequency_penalty:
            for token, count in Counter(reply).items():
                shifts[token] = shifts.get(token, 0) - chat.presence_penalty - count * chat.frequency_penalty
        if shifts:
            scores[0, list(shifts)] += torch.tensor(list(shifts.values()))
        if matcher:
            allowed = torch.frombuffer(bytearray(matcher.compute_logit_bias()), dtype=torch.uint8)
            check(matcher)
            scores.masked_fill_(allowed[: len(logits)] == 0, -torch.inf)
        if self._temperature < _GREEDY_BELOW:
            return int(scores.argmax())
        scores /= self._temperature
        for narrow in self._filters:
            scores = narrow(None, scores)
        return int(torch.multinomial(scores.softmax(-1), 1, generator=self._random))
