"""ThinkQE: a model reads what a query finds, thinks, and writes a passage that answers it. That expands the query."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from typing import Literal

import msgspec
from pydantic import Field

from gistline.policies import expansions
from gistline.policies.memory import StoreError
from gistline.policies.options import Options
from gistline.policies.retrieval import Passage, Retriever
from gistline.policies.upstream import Events, Head, Model, ProxyError, Reply, Request, Sampling

NAME = "thinkqe"
LONGEST_QUERY = 20_000
MOST_ROUNDS = 10
_FUSED_DEPTH = 100


class ThinkQeOptions(Options):
    type: Literal["thinkqe"] = "thinkqe"
    corpus: str | None = Field(None, description="One of `corpora`. Without one, it expands by thinking alone.")
    rounds: int = Field(3, ge=0, le=MOST_ROUNDS, description="0 is plain retrieval.")
    samples: int = Field(2, ge=1, le=16, description="Expansions in each round.")
    passages: int = Field(5, ge=1, le=100, description="Shown in each round; none is shown twice.")
    passage_tokens: int = Field(128, ge=1, description="Each is cut to this. The paper takes 512 for long documents.")
    temperature: float = Field(0.7, ge=0, le=2, description="Left out where thinking is native, which may refuse it.")
    max_tokens: int = Field(8192, ge=1, description="For each sample, thinking included.")
    thinking: Literal["auto", "native", "prompted", "off"] = Field(
        "auto", description="`auto` is `native` for models known to reason, and `prompted` for the rest."
    )
    repeat_ratio: float = Field(3, gt=0, description="Words of expansion for each word of the repeated query.")
    original_weight: float = Field(0.5, ge=0, le=1, description="The plain query's share in the ranking. The paper: 0.")
    parallel: bool = Field(True, description="Take a round's samples at once.")
    time_budget: float | None = Field(None, gt=0, description="Seconds after which it goes on with what it has.")
    stop_early: bool = Field(False, description="Stop once a round leaves the top `passages` results the same.")
    cache: bool = Field(True, description="Serve a caller's repeated query from the store.")


@dataclass(slots=True)
class Rewrite:
    original: str
    query: str
    expansions: list[str] = field(default_factory=list)
    rounds: int = 0
    shown: list[str] = field(default_factory=list)
    """Ids of the passages that the model has read."""
    notes: list[str] = field(default_factory=list)
    cached: bool = False
    is_complete: bool = True
    """No sample failed, and time did not run out."""


class ThinkQe:
    def __init__(
        self, options: ThinkQeOptions, model: Model, retriever: Retriever | None, cut: Callable[[str, int], str]
    ) -> None:
        """`cut` shortens a text to so many tokens."""
        self.options, self.retriever = options, retriever
        self._model, self._cut = model, cut

    async def send(self, request: Request) -> Events:
        """As a chat model, whose reply to the last user message is the expanded query."""
        asked = [message.text for message in request.conversation.messages if message.role == "user"]
        rewrite = await self.rewrite(request, asked[-1] if asked else "")
        streamed = request.body.get("stream") is True
        yield Head(200, [(b"content-type", b"text/event-stream" if streamed else b"application/json")], streamed)
        yield request.dialect.text_response(request.body, rewrite.query, request.journal.auxiliary_usage)

    async def rewrite(self, request: Request, query: str, rounds: int | None = None) -> Rewrite:
        rewrite = self.begin(query)
        async for _ in self.expand(request, rewrite, rounds):
            pass
        return rewrite

    def begin(self, query: str) -> Rewrite:
        if not (query := query.strip()):
            raise ProxyError(400, "invalid_request", "The query is empty.")
        if len(query) > LONGEST_QUERY:
            raise ProxyError(400, "invalid_request", f"The query is over the limit of {LONGEST_QUERY:,} characters.")
        notes = [] if self.retriever else ["This route has no corpus: it finds nothing, and expands by thinking alone."]
        return Rewrite(query, query, notes=notes)

    async def expand(self, request: Request, rewrite: Rewrite, rounds: int | None) -> AsyncGenerator[None, None]:
        """Updates `rewrite`, and pauses after each round."""
        options = self.options
        rounds = options.rounds if rounds is None else rounds
        if not rounds:
            return
        corpus = await self.retriever.identity() if self.retriever else ""
        settings = options.model_dump(exclude={"original_weight", "parallel", "time_budget"})
        key = msgspec.json.encode(
            [NAME, self._model.name, settings, request.body["model"], corpus, rounds, rewrite.original]
        )
        if options.cache and await self._load(request, key, rewrite):
            return
        async with aclosing(self._rounds(request, rewrite, rounds)) as steps:
            async for _ in steps:
                yield
        request.note(NAME, "expanded", "" if self.retriever else "no_corpus", expansions=len(rewrite.expansions))
        if options.cache and rewrite.is_complete and rewrite.expansions:
            with suppress(StoreError):
                kept = [rewrite.expansions, rewrite.rounds, rewrite.shown, rewrite.notes]
                await request.memory.keep_value(key, msgspec.msgpack.encode(kept))

    async def results(self, rewrite: Rewrite, top_k: int) -> list[Passage]:
        if self.retriever is None:
            return []
        weight = self.options.original_weight
        if not rewrite.expansions or not weight:
            return await self.retriever.search(rewrite.query, rewrite.original, top_k)
        depth = max(top_k, _FUSED_DEPTH)
        plain = await self.retriever.search(rewrite.original, rewrite.original, depth)
        expanded = await self.retriever.search(rewrite.query, rewrite.original, depth)
        return expansions.fuse([(plain, weight), (expanded, 1 - weight)])[:top_k]

    async def _load(self, request: Request, key: bytes, rewrite: Rewrite) -> bool:
        with suppress(StoreError):
            if kept := await request.memory.value(key):
                rewrite.expansions, rewrite.rounds, rewrite.shown, rewrite.notes = msgspec.msgpack.decode(kept)
                rewrite.query = expansions.compose(rewrite.original, rewrite.expansions, self.options.repeat_ratio)
                rewrite.cached = True
                request.note(NAME, "expanded", "from_store", expansions=len(rewrite.expansions))
        return rewrite.cached

    async def _rounds(self, request: Request, rewrite: Rewrite, rounds: int) -> AsyncGenerator[None, None]:
        options = self.options
        sampler = _Sampler(self._model, request, options)
        if self.retriever is None:  # no round could learn from another
            rounds, samples = 1, rounds * options.samples
        else:
            samples = options.samples
        top: set[str] | None = None
        for _ in range(rounds):
            wanted = options.passages + len(rewrite.shown)
            found = await self.retriever.search(rewrite.query, rewrite.original, wanted) if self.retriever else []
            previous, top = top, {passage.id for passage in found[: options.passages]}
            if options.stop_early and top == previous:
                rewrite.notes.append("Stopped early: the top results no longer changed.")
                break
            unread = [passage for passage in found if passage.id not in rewrite.shown][: options.passages]
            texts = [self._cut(passage.text, options.passage_tokens) for passage in unread]
            rewrite.expansions += await sampler.take(rewrite.original, texts, samples)
            if sampler.errors and not rewrite.expansions and len(sampler.errors) == sampler.asked:
                raise sampler.errors[0]  # a wrong key or model should not pass for a rewrite
            rewrite.shown += [passage.id for passage in unread]
            rewrite.query = expansions.compose(rewrite.original, rewrite.expansions, options.repeat_ratio)
            rewrite.rounds += 1
            yield
            if sampler.is_late or request.preview:
                break
        rewrite.is_complete = not (sampler.errors or sampler.is_late)
        rewrite.notes += [f"A sample failed: {error.message}" for error in sampler.errors]
        if sampler.discarded:
            rewrite.notes.append(f"{sampler.discarded} samples were empty or cut off in mid-thought, and discarded.")
        if sampler.is_late:
            rewrite.notes.append(f"The time budget of {options.time_budget:g} s ran out.")


class _Sampler:
    """The model calls of one rewrite."""

    def __init__(self, model: Model, request: Request, options: ThinkQeOptions) -> None:
        self._model, self._request, self._options = model, request, options
        self._thinking = options.thinking
        if self._thinking == "auto":
            self._thinking = "native" if model.can_think(request) else "prompted"
        self._is_known_to_think = self._thinking == "native"
        self._deadline = options.time_budget and asyncio.get_running_loop().time() + options.time_budget
        self.errors: list[ProxyError] = []
        self.asked = self.discarded = 0
        self.is_late = False

    async def take(self, query: str, passages: list[str], count: int) -> list[str]:
        replies: dict[int, Reply] = {}
        places = asyncio.Semaphore(count if self._options.parallel else 1)

        async def sample(number: int) -> None:
            async with places:
                try:
                    replies[number] = await self._ask(query, passages)
                except ProxyError as error:
                    self._request.note(NAME, "sample_failed", error.code)
                    self.errors.append(error)

        self.asked += count
        try:
            async with asyncio.timeout_at(self._deadline):
                await asyncio.gather(*map(sample, range(count)))
        except TimeoutError:
            self._request.note(NAME, "stopped", "time_budget")
            self.is_late = True
        self._is_known_to_think |= any(map(expansions.shows_thinking, replies.values()))
        texts = [expansions.passage_of(replies[number], self._is_known_to_think) for number in sorted(replies)]
        for _ in range(texts.count("")):
            self._request.note(NAME, "sample_discarded")
            self.discarded += 1
        return list(filter(None, texts))

    async def _ask(self, query: str, passages: list[str]) -> Reply:
        options, is_native = self._options, self._thinking == "native"
        prompt = expansions.prompt(query, passages, asks_for_thinking=self._thinking == "prompted")
        sampling = Sampling(options.max_tokens, None if is_native else options.temperature, think=is_native)
        try:
            return await self._model.complete(self._request, prompt, sampling)
        except ProxyError as error:
            if not (is_native and options.thinking == "auto" and error.status in (400, 422)):
                raise
        self._thinking = "prompted"  # this server does not take the request for thinking
        return await self._ask(query, passages)
