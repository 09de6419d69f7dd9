"""Generates the choices of one request, on the engine's thread."""

import codecs
import threading
from collections.abc import Callable, Iterator

from llguidance import LLMatcher
from torch import Tensor

from gistline.adapters.local.chat_request import ChatRequest
from gistline.adapters.local.chat_response import Piece, usage_of
from gistline.adapters.local.grammar import check, compile_grammar
from gistline.adapters.local.kv_cache import Abandoned, Context, KvCaches
from gistline.adapters.local.model import LoadedModel
from gistline.adapters.local.prompts import Prompt, Prompter
from gistline.adapters.local.reply_parser import ReplyParser
from gistline.adapters.local.sampling import Sampler
from gistline.adapters.local.vocabulary import Vocabulary
from gistline.policies.conversation import Json
from gistline.policies.upstream import ProxyError

_LEAST_LOGPROB = -9999.0


class Generator:
    def __init__(self, model: LoadedModel, cache_megabytes: float) -> None:
        if model.is_reranker:
            message = f"`{model.name}` is a cross-encoder, which cannot generate. Name it as a route's `scorer`."
            raise ProxyError(503, "model_unavailable", message)
        self._model, self._vocabulary = model, Vocabulary(model)
        self._prompter = Prompter(model.tokenizer, model.window)
        self.caches = KvCaches(model, cache_megabytes)

    def generate(
        self, chat: ChatRequest, credential: bytes, emit: Callable[[Piece], None], abandoned: threading.Event
    ) -> Json:
        """Returns the usage. Nothing is emitted until the request is checked and its prompt is read."""
        prompt = self._prompter.build(chat)
        sampler = Sampler(chat, self._model.network.generation_config, self._vocabulary.size)
        grammar = compile_grammar(chat, prompt, self._vocabulary)
        room = self._model.window - len(prompt.ids)
        limit = min(room, chat.max_completion_tokens or chat.max_tokens or room)
        context = start = self.caches.resume(credential, prompt.ids)
        cached, written = len(start.ids), 0
        try:
            self.caches.read(start, prompt.ids[cached:], abandoned)
            for index in range(chat.n):
                context = start if index == chat.n - 1 else start.fork()
                tokens = self._tokens(context, sampler, grammar and grammar.deep_copy(), not chat.logprobs, abandoned)
                choice = _Choice(index, chat, prompt, self._vocabulary, emit)
                written += choice.write(tokens, limit)
                self.caches.keep(credential, context)
        except Abandoned:
            self.caches.keep(credential, context)  # a client that timed out will ask again
            raise ProxyError(503, "shutting_down", "The server is shutting down.") from None
        return usage_of(len(prompt.ids), cached, written)

    def _tokens(
        self, context: Context, sampler: Sampler, matcher: LLMatcher | None, may_skip: bool, abandoned: threading.Event
    ) -> Iterator[tuple[int, Tensor, bool]]:
        """Each token, the last logits, and whether the reply is complete. Forced tokens are read in one pass."""
        prompt = list(context.ids)
        reply: list[int] = []
        while not abandoned.is_set():
            tokens = matcher.compute_ff_tokens() if matcher and may_skip else []
            if not tokens:
                self.caches.read(context, reply[len(context.ids) - len(prompt) :], abandoned)
                tokens = [sampler.pick(context.logits, prompt, reply, matcher)]
            for token in tokens:
                reply.append(token)
                is_complete = token in self._vocabulary.end_ids
                if matcher and not is_complete:
                    matcher.consume_token(token)
                    check(matcher)
                    is_complete = matcher.is_stopped()
                yield token, context.logits, is_complete
        raise Abandoned


class _Choice:
    """Turns tokens into pieces of the response."""

    def __init__(
        self, index: int, chat: ChatRequest, prompt: Prompt, vocabulary: Vocabulary, emit: Callable[[Piece], None]
    ) -> None:
        self._index, self._chat, self._vocabulary, self._emit = index, chat, vocabulary, emit
        self._parser = ReplyParser(chat, prompt)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._length = 0
        self._logprobs: list[tuple[int, Json]] = []  # with where each token's text ends

    def write(self, tokens: Iterator[tuple[int, Tensor, bool]], limit: int) -> int:
        """Returns how many tokens it took."""
        parser, vocabulary = self._parser, self._vocabulary
        self._emit(Piece(self._index, {"role": "assistant", "content": ""}))
        for count, (token, logits, is_complete) in enumerate(tokens, 1):
            spelling = b"" if token in vocabulary.end_ids else vocabulary.spell(token, parser.markup)
            if count == 1 and vocabulary.has_dummy_space(token):
                spelling = spelling[1:]
            is_last = is_complete or count == limit
            text = self._decoder.decode(spelling, final=is_last)
            self._length += len(text)
            if self._chat.logprobs and spelling:
                is_mid_character = bool(self._decoder.getstate()[0])
                self._logprobs.append((self._length + is_mid_character, self._describe(token, logits)))
            self._send(parser.feed(text, is_last))
            if is_last or parser.hit_stop:
                break
        reason = "length" if not (is_complete or parser.hit_stop) else "tool_calls" if parser.calls else "stop"
        self._emit(Piece(self._index, {}, finish_reason=reason))
        return count

    def _send(self, deltas: list[Json]) -> None:
        """Log probabilities leave with their content, so that they cannot spell out a stop string."""
        released = self._length - self._parser.held
        ready = [entry for end, entry in self._logprobs if end <= released]
        del self._logprobs[: len(ready)]
        for delta in deltas:
            self._emit(Piece(self._index, delta, ready if "content" in delta else None))

    def _describe(self, token: int, logits: Tensor) -> Json:
        logprobs = logits.log_softmax(-1).clamp(min=_LEAST_LOGPROB)

        def entry(candidate: int) -> Json:
            spelling = self._vocabulary.guide.decode_bytes([candidate])
            text = spelling.decode(errors="backslashreplace")
            return {"token": text, "logprob": float(logprobs[candidate]), "bytes": list(spelling)}

        best = logprobs.topk(self._chat.top_logprobs).indices.tolist()
        return {**entry(token), "top_logprobs": [entry(candidate) for candidate in best]}
