"""ConCise (arXiv 2606.28361): the model reads a result once, and from then on only its own conclusion from it."""

from collections.abc import Collection
from contextlib import aclosing
from functools import cached_property
from typing import Literal, Self

from pydantic import Field, model_validator

from gistline.policies import carrier
from gistline.policies.cache_marks import mark_before_newest_results
from gistline.policies.concluding import (
    NAME,
    Note,
    concluding_steps,
    due_now,
    keep_conclusion,
    why_unconcluded,
    write_missing,
)
from gistline.policies.conclusions import WRITER_MAX_TOKENS
from gistline.policies.conversation import Result, Step, Tool
from gistline.policies.first_read import FirstRead
from gistline.policies.governor import Governor
from gistline.policies.memory import Signature
from gistline.policies.options import misplaced
from gistline.policies.prose import Selection
from gistline.policies.server_clearing import clear_on_the_server
from gistline.policies.upstream import Answer, Events, Model, Request, Sampling, Upstream, compute


class ConciseOptions(Selection):
    type: Literal["concise"] = "concise"
    mode: Literal["fused", "two-stage"] = Field(
        "fused", description="`fused` gets the conclusion with the next action; `two-stage` makes a call for it."
    )
    upstream: str | None = Field(None, description="Two-stage: the upstream that writes. Default: the route's.")
    model: str | None = Field(None, description="Two-stage: the model that writes. Default: the request's.")
    max_tokens: int = Field(WRITER_MAX_TOKENS, gt=0, description="Two-stage: the writer's limit, thinking included.")
    objective: Literal["tokens", "cost"] | None = Field(
        None, description="`cost` folds only where the bill falls. Default: `tokens`; under `auto`, `cost` if priced."
    )
    compact: bool = Field(True, description="Send JSON without repeated keys and escapes, and each passage once.")
    keep_last: int = Field(0, ge=0, description="Keep this many of the latest results whole, besides the unread ones.")
    drop_reasoning: bool = Field(False, description="Also drop narration and `<think>` text from concluded turns.")

    @model_validator(mode="after")
    def _only_two_stage_has_a_writer(self) -> Self:
        if self.mode == "fused" and (self.upstream or self.model):
            raise misplaced("needs `mode: two-stage`", "upstream" if self.upstream else "model")
        return self


class Concise:
    def __init__(self, upstream: Upstream, options: ConciseOptions, model: Model) -> None:
        """`model` writes in two-stage mode."""
        self._upstream, self._options, self._model = upstream, options, model

    async def send(self, request: Request) -> Events:
        rewrite = await compute(request.size, _Rewrite, request, self._options, self._model)
        await rewrite.run()
        async with aclosing(self._upstream.send(request)) as events:
            async for event in events:
                if isinstance(event, Answer) and request.carrier:
                    await compute(request.size, keep_conclusion, request, event)
                if isinstance(event, Answer) and request.searcher and rewrite.governor:
                    rewrite.governor.remember(Signature.of(event.screen.shown_text, event.screen.shown_calls))
                yield event
        if rewrite.governor:
            await rewrite.governor.learn()


class _Rewrite:
    def __init__(self, request: Request, options: ConciseOptions, model: Model) -> None:
        self._request, self._options, self._model = request, options, model
        self._prose = options.prose_by_step(request, NAME)
        self._reading = FirstRead(request, self._prose)
        self._is_fused = options.mode == "fused" or request.searcher is not None
        self.governor = None
        if options.objective == "cost" and request.target.price:
            self.governor = Governor(request, request.target.price, self._prose, self._reading)
        # Tools come first in a prompt, so adding them with the first request spares one loss of the whole cache.
        is_free = self.governor and self._is_fused and not request.profile.binds_thinking
        self._may_ask_early = bool(is_free and self._searcher)

    @cached_property
    def _searcher(self) -> Tool | None:
        return self._options.searcher(self._request.conversation)

    async def run(self) -> None:
        request, options, prose = self._request, self._options, self._prose
        if not (prose or request.searcher or self._may_ask_early):
            return
        await self._reading.load()
        since: Step | None = request.conversation.steps[0]
        if self.governor:
            await self.governor.load()
            writer_price = 0 if self._is_fused else self._model.input_price(request)
            since = await compute(request.size, self.governor.asking_since, writer_price, self._may_ask_early)
        folded, waiting = set[Result](), set[Result]()
        if since is None:
            for result in (result for results in prose.values() for result in results):
                request.note(NAME, "kept", "would_not_pay", result)
        elif request.searcher:
            request.awaiting_conclusion = await clear_on_the_server(request, options, options.keep_last, prose)
        else:
            folded, waiting = await self._conclude_and_fold(since)
        is_concluded = request.carrier or (since and not self._is_fused)
        will_fold = is_concluded and request.conversation.current in prose and not options.keep_last
        if will_fold and request.can_mark and (self.governor is None or self.governor.expects_to_fold_at_once()):
            mark_before_newest_results(request)
        if options.compact:
            await compute(request.size, self._reading.write, folded, waiting, not options.keep_last)
        if self.governor and not request.searcher:
            self.governor.remember(None)
        if not request.preview:
            await request.memory.save()

    async def _conclude_and_fold(self, since: Step) -> tuple[set[Result], set[Result]]:
        """The results that are folded, and those that will be as soon as `keep_last` lets them."""
        request, options, prose, steps = self._request, self._options, self._prose, self._request.conversation.steps
        asked = {step: prose[step] for step in steps[steps.index(since) :] if step in prose}
        first = next((results[0] for results in (asked or prose).values()), None)
        request.offer_recall(first)
        if not self._is_fused:
            await write_missing(request, self._model, Sampling(options.max_tokens), asked)
        elif obstacle := carrier.ask(request, self._searcher_name(first), first):
            request.note(NAME, "not_asked", obstacle)
        notes = await request.memory.load(NAME, Note)

        read = [result for step, results in prose.items() if step.turn for result in results]
        kept_whole = set(read[-options.keep_last :] if options.keep_last else ())
        # A later turn's signed thinking would not survive the fold, and a writer needs no turn.
        noted = notes if self._is_fused and not request.profile.binds_thinking else set(steps)
        concluded_by = concluding_steps(steps, noted)
        request.awaiting_conclusion = due_now(prose, concluded_by)
        reasons = {step: why_unconcluded(step, concluded_by[step], notes) for step in steps}
        if request.profile.binds_thinking:
            bound = [step for step in steps if step.turn and (step.turn.signed or options.keep_last)]
            reasons |= dict.fromkeys(bound, "thinking_bound_to_prefix")
        ready = {step: notes[concluded_by[step]] for step in steps if not reasons[step]}
        folding = await compute(
            request.size, self.governor.folding if self.governor else self._reading.free_to_fold, ready
        )
        folded: set[Result] = set()
        for step in steps:
            if step in ready:
                staying = kept_whole if step in folding else prose.get(step, [])
                why_staying = "keep_last" if step in folding else "not_yet"
                folded.update(self._fold(step, concluded_by[step], ready[step], staying, why_staying))
            else:
                for result in prose.get(step, ()):
                    request.note(NAME, "kept", reasons[step], result)
        return folded, kept_whole

    def _searcher_name(self, first: Result | None) -> str:
        """The function that gets the full instruction. It must not depend on when asking began."""
        return self._searcher.name if self._searcher else first.call.name if first else ""

    def _fold(self, step: Step, by: Step, note: Note, staying: Collection[Result], why_staying: str) -> list[Result]:
        request, folded = self._request, []
        assert by.turn
        in_turn = note.fused and carrier.restore(request, by.turn, note.conclusion, self._options.drop_reasoning)
        # Otherwise the first stub carries the conclusion, so none of the step's results may fold ahead of it.
        conclusion = "" if in_turn else f"\nConclusion: {note.conclusion}"
        for result in self._prose.get(step, ()):
            if result in staying:
                request.note(NAME, "kept", why_staying, result)
            elif result.id not in note.stubs:
                request.note(NAME, "kept", "conclusion_missing", result)
            else:
                request.edits.results[result] = note.stubs[result.id] + conclusion
                request.note(NAME, "folded", result=result)
                folded.append(result)
                conclusion = ""
        if note.fused and not conclusion:
            request.concluded.add(by)
        return folded
