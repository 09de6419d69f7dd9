"""QRAE: of each search's hits the model reads the best-scored part. The rest wait outside the prompt."""

import time
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import Literal, Protocol

import msgspec
from pydantic import Field

from gistline.policies.admission import Pool, with_named_hits_raised
from gistline.policies.conversation import Step
from gistline.policies.prose import Selection
from gistline.policies.searches import Hit, Search
from gistline.policies.upstream import Events, ProxyError, Request, Upstream, compute

NAME = "qrae"
BM25 = "bm25"
Statistic = Literal["entropy", "mass", "mass+bm25"]
_LONGEST_RESULT = 2_000_000
_SCORED_WINDOW = 8
"""In a history first seen in mid-run, only this many of the latest searches are scored."""


class QraeOptions(Selection):
    type: Literal["qrae"] = "qrae"
    scorer: str | None = Field(
        None,
        description="A `local` upstream, a model's or cross-encoder's name, or `bm25`. Default: the upstream.",
    )
    statistic: Statistic | None = Field(
        None, description="`entropy` (the paper's), `mass` or `mass+bm25`. Default: the best in the calibration."
    )
    min_auroc: float = Field(0.75, ge=0, le=1, description="If the statistic validated below this, nothing is evicted.")
    ratio: float = Field(0.5, gt=0, le=1, description="The share of a batch that is admitted.")
    batch: int | None = Field(None, gt=1, description="The paper's K. Default: the number of hits of each query.")
    pages: bool = Field(
        False, description="Also select among the passages of long pages, by the call's goal or the task."
    )
    follow_names: bool = Field(True, description="Under `safe`, favour a hit that the query or the best hit names.")
    admission: Literal["safe", "published"] = Field("safe", description="`published` drops the safeguards.")


@dataclass(slots=True)
class Scores:
    values: Sequence[float]
    tokens: int
    """That the scorer read."""


class Scorer(Protocol):
    async def score(self, query: str, chunks: Sequence[str]) -> Scores:
        """Higher is more relevant. A `ProxyError` leaves the search whole."""


class Verdict(msgspec.Struct, array_like=True):
    """On one result."""

    scores: list[tuple[bytes, float]] = []
    admitted: list[bytes] = []
    whole_because: str = ""
    error: str = ""


Note = dict[str, Verdict]
"""By the result's place in its step and its id."""


class Qrae:
    def __init__(self, upstream: Upstream, options: QraeOptions, scorer: Scorer) -> None:
        self._upstream, self._options, self._scorer = upstream, options, scorer

    async def send(self, request: Request) -> Events:
        searches = await compute(request.size, self._searches, request)
        if searches:
            notes = await request.memory.load(NAME, Note)
            if await self._decide_missing(request, searches, notes) and not request.preview:
                await request.memory.settle()
                notes |= await request.memory.load(NAME, Note)
            await compute(request.size, self._apply, request, searches, notes)
        async with aclosing(self._upstream.send(request)) as events:
            async for event in events:
                yield event

    def _searches(self, request: Request) -> dict[Step, dict[str, Search]]:
        searches: dict[Step, dict[str, Search]] = {}
        for step, results in self._options.prose_by_step(request, NAME).items():
            for result in results:
                if len(result.text) > _LONGEST_RESULT:
                    request.note(NAME, "kept", "too_long", result)
                elif (search := Search(result, request.conversation.task if self._options.pages else "")).by_query():
                    searches.setdefault(step, {})[f"{step.results.index(result)} {result.id}"] = search
                else:
                    request.note(NAME, "kept", "not_a_list_of_hits", result)
        return searches

    async def _decide_missing(
        self, request: Request, searches: dict[Step, dict[str, Search]], notes: dict[Step, Note]
    ) -> bool:
        missing = [step for step in list(searches)[-_SCORED_WINDOW:] if step not in notes]
        if request.profile.binds_thinking:
            missing = [step for step in missing if not request.conversation.is_signed_from(step)]
        if not missing:
            return False
        run, steps = _Run(self._options), iter(searches)

        def follow_until(undecided: Step) -> None:
            while (step := next(steps)) is not undecided:
                for name, search in searches[step].items():
                    run.follow(search, notes.get(step, {}).get(name))

        for step in missing:
            await compute(request.size, follow_until, step)
            notes[step] = {name: await self._decide(request, run, search) for name, search in searches[step].items()}
            request.memory.add(NAME, step, notes[step])
        return True

    async def _decide(self, request: Request, run: "_Run", search: Search) -> Verdict:
        pool, verdict = run.pool, Verdict()
        try:
            for query, hits in search.by_query():
                run.meet(hits)
                size = self._options.batch or len(hits)
                keys = [hit.key for hit in hits]
                scores = await self._score(request, query, [run.hits[key] for key in pool.batch(size, keys)])
                pool.record(scores.items())
                chosen = pool.choose(size, scores, keys)
                pool.admit(chosen)
                verdict.scores += scores.items()
                verdict.admitted += chosen
        except ProxyError as error:
            verdict.whole_because, verdict.error = error.code, error.message
        left_out, earlier = run.partition(search, verdict)
        saved = sum(len(search.hits[position].raw) for position in left_out) - len(
            search.marker(left_out, pool.has_admitted)
        )
        if left_out and not earlier and saved <= 0 and self._options.admission == "safe":
            verdict.whole_because = verdict.whole_because or "not_shorter"
        if verdict.whole_because:
            run.pass_whole(search)
        return verdict

    async def _score(self, request: Request, query: str, batch: list[Hit]) -> dict[bytes, float]:
        if not batch:
            return {}
        started = time.monotonic()
        scores = await self._scorer.score(query, [hit.chunk.text or hit.raw for hit in batch])
        request.journal.scorer_tokens += scores.tokens
        request.journal.scorer_seconds += time.monotonic() - started
        follows_names = self._options.follow_names and self._options.admission == "safe"
        values = (
            with_named_hits_raised(query, [hit.chunk for hit in batch], scores.values)
            if follows_names
            else scores.values
        )
        return {hit.key: score for hit, score in zip(batch, values, strict=True)}

    def _apply(self, request: Request, searches: dict[Step, dict[str, Search]], notes: dict[Step, Note]) -> None:
        run = _Run(self._options)
        for step, by_name in searches.items():
            for name, search in by_name.items():
                result, verdict = search.result, notes.get(step, {}).get(name)
                run.follow(search, verdict)
                if verdict is None:
                    request.note(NAME, "kept", "before_first_seen", result)
                    continue
                left_out, earlier = run.partition(search, verdict)
                detail: dict[str, object] = {"error": verdict.error} if verdict.error else {}
                if step is request.conversation.current and verdict.scores:
                    scored = [(run.hits[key], score) for key, score in verdict.scores if key in run.hits]
                    detail["scores"] = {hit.id: round(score, 3) for hit, score in scored}
                if not left_out and not earlier:
                    request.note(NAME, "kept", verdict.whole_because or "all_admitted", result, **detail)
                    continue
                request.offer_recall(result)
                request.edits.results.setdefault(result, search.write(left_out, earlier, run.pool.has_admitted))
                detail |= {"hits": len(search.hits), "left_out": [position + 1 for position in left_out]}
                if earlier:
                    detail["admitted_late"] = [hit.id for hit in earlier]
                request.note(NAME, "evicted", "", result, **detail)


class _Run:
    """The pool as it stands after each search. Notes hold no text, so it is rebuilt from the client's history."""

    def __init__(self, options: QraeOptions) -> None:
        self.pool = Pool(options.ratio, published=options.admission == "published")
        self.hits: dict[bytes, Hit] = {}

    def meet(self, hits: list[Hit]) -> None:
        self.pool.add(hit.key for hit in hits)
        for hit in hits:
            self.hits.setdefault(hit.key, hit)

    def follow(self, search: Search, verdict: Verdict | None) -> None:
        self.meet(search.hits)
        if verdict:
            self.pool.record(verdict.scores)
            self.pool.admit(verdict.admitted)
        if verdict is None or verdict.whole_because:
            self.pass_whole(search)

    def pass_whole(self, search: Search) -> None:
        self.meet(search.hits)
        self.pool.admit(hit.key for hit in search.hits)

    def partition(self, search: Search, verdict: Verdict) -> tuple[list[int], list[Hit]]:
        """The positions of the hits to leave out, and the hits of earlier searches to put in."""
        unplaced, left_out = dict.fromkeys(verdict.admitted), []
        for hit in search.hits:
            if hit.key in unplaced:
                del unplaced[hit.key]
            elif not verdict.whole_because:
                left_out.append(hit.position)
        return left_out, [self.hits[key] for key in unplaced if key in self.hits]
