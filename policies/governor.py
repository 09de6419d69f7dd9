"""Decides for each conversation whether conclusions are worth asking for, and when to fold.

A fold saves a cached read of the result on each later turn. It costs the conclusion, as output and then as input,
and whatever the changed prefix makes the provider read again.
"""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from itertools import pairwise

import msgspec

from gistline.policies import experience as learnt
from gistline.policies.concluding import Note
from gistline.policies.conversation import Message, Result, Step, estimate
from gistline.policies.experience import Experience, add_experience, recall_experience
from gistline.policies.first_read import FirstRead
from gistline.policies.memory import Signature, StoreError
from gistline.policies.pricing import Price, Usage
from gistline.policies.stubs import write_stubs
from gistline.policies.upstream import Request, UpstreamCall, compute

NAME = "governor"
_CONCLUSION, _EMPTY_CONCLUSION, _STUB = 60, 8, 24
_INSTRUCTION, _PER_FURTHER_TOOL = 135, 28
_MOST_CHOICES = 4
_MARGIN = 1.1
"""Asking cannot be undone, and a forecast that barely pays is within its own error."""
_ASK_FROM, _FOLD_FROM = 0.4, 0.7
"""Shares of the context window."""


class Plan(msgspec.Struct, array_like=True):
    asks: bool = False
    folds: list[int] = []
    """The steps that fold with this one, by how far back they lie."""


class Governor:
    """For one request. Each decision is stored with its step, so that later requests repeat it."""

    def __init__(self, request: Request, price: Price, prose: Mapping[Step, list[Result]], reading: FirstRead) -> None:
        self._request, self._price, self._prose, self._reading = request, price, prose, reading
        self._caches = request.asks_for_cache
        self._steps = request.conversation.steps
        self._plans: dict[Step, Plan] = {}
        self._plan = Plan()
        self._ready: Mapping[Step, Note] = {}
        self._folded: set[Step] = set()
        self._first_changed: Step | None = None
        self._experience = Experience(len(self._steps), {}, {})

    async def load(self) -> None:
        self._plans = await self._request.memory.load(NAME, Plan)
        self._experience = await recall_experience(self._request)
        self._request.journal.cache_hit_rate = self._experience.hit_rate

    def asking_since(self, writer_price: float, may_ask_early: bool) -> Step | None:
        """The step from which conclusions are asked for. `writer_price` is paid on each result in two-stage mode."""
        request, current = self._request, self._steps[-1]
        if since := self._asked_since:
            return since
        if request.searcher:
            may_start = not request.conversation.is_signed_from(self._steps[0])
        else:
            is_bound = request.profile.binds_thinking and request.conversation.is_signed_from(self._steps[0])
            may_start = (current in self._prose and not is_bound) or (may_ask_early and self._loses_by_waiting())
        if not may_start:
            return None
        gain, cost = self._worth_of_asking(writer_price)
        reason = "near_context_window" if self._is_past(_ASK_FROM) else "pays" if gain > _MARGIN * cost else ""
        self._note("started" if reason else "not_asked", reason or "would_not_pay", gain, cost)
        self._plan.asks = bool(reason)
        return current if reason else None

    def folding(self, ready: Mapping[Step, Note]) -> set[Step]:
        """Of the steps that have a conclusion: those folded before, and as many of the latest others as pay best."""
        steps, free_to_fold, self._ready = self._steps, self._reading.free_to_fold, ready
        planned = {
            steps[at - back]
            for at, step in enumerate(steps)
            for back in self._plans.get(step, Plan()).folds
            if back <= at
        }
        self._folded = free_to_fold({step for step in ready if step in planned or step not in self._prose})
        free = free_to_fold(ready)
        pending = [step for step in self._prose if step in free and step not in self._folded]
        if self._request.profile.binds_thinking:
            pending = [step for step in pending if not self._request.conversation.is_signed_from(step)]
        if not pending or self._plans.get(steps[-1], Plan()).folds:
            return self._folded
        sizes = self._sizes()
        choices = [pending[start:] for start in {0, *range(len(pending))[-_MOST_CHOICES:]}]
        gain, cost, best = max(
            ((*self._worth_of_folding(some, sizes), some) for some in choices), key=lambda worth: worth[0] - worth[1]
        )
        if self._is_past(_FOLD_FROM):
            reason, best = "near_context_window", pending
        else:
            reason = "pays" if gain > cost else ""
        self._note("fold" if reason else "wait", reason or "would_not_pay", gain, cost)
        if not reason:
            return self._folded
        self._plan.folds, self._first_changed = [len(steps) - 1 - steps.index(step) for step in best], best[0]
        return self._folded | set(best)

    def expects_to_fold_at_once(self) -> bool:
        """A result that is kept out of the cache and then stays is paid for twice."""
        return not self._caches or sum(self._sizes()[:-2]) >= self._price.smallest_cached

    def remember(self, reply: Signature | None) -> None:
        """Runs that open alike share a first step. Where thinking is bound to the tools, each needs its own plan."""
        # Each step says that conclusions are asked for, since a client may trim the one at which that began.
        plan = Plan(self._plan.asks or bool(self._asked_since), self._plan.folds)
        if plan != Plan() or (reply and not self._request.conversation.is_signed_from(self._steps[0])):
            self._request.memory.add(NAME, self._steps[-1], plan, reply)

    async def learn(self) -> None:
        request = self._request
        calls = [call for call in request.journal.calls if not call.request.auxiliary and call.status == 200]
        if not calls or not (request.conversation.tools or any(request.conversation.results())):
            return
        runs, cache = await compute(request.size, self._lessons, calls[0])
        with suppress(StoreError):
            await add_experience(request, runs, cache)

    def _lessons(self, call: UpstreamCall) -> tuple[dict[int, float], dict[int, float]]:
        runs: dict[int, float] = {}
        cache: dict[int, float] = {}
        if tokens := self._tokens_of(self._steps[-1]):
            runs = {learnt.PROSE_TURNS: 1, learnt.PROSE_TOKENS: tokens, learnt.REPEATED_TOKENS: self._repeated}
        if len(self._steps) == 1 and call.reply.usage:
            runs[learnt.OPENING_HITS] = call.reply.usage.cache_read
        if self._prose and (usage := call.reply.usage) and not self._plan.asks:
            sizes = self._sizes()
            if not self._first_changed:
                runs |= {
                    learnt.ESTIMATED_TOKENS: sum(sizes) / self._experience.scale,
                    learnt.BILLED_TOKENS: usage.prompt,
                }
            if call.reply.reports_cache and self._caches:
                cache = self._cache_lesson(usage, sizes)
        return runs, cache

    def _cache_lesson(self, usage: Usage, sizes: list[float]) -> dict[int, float]:
        """Sizes are estimates, so a hit within a fifth of the expected one counts as whole."""
        changed = self._first_changed
        expected = sum(sizes[: 2 * self._steps.index(changed) + 1] if changed else sizes[:-2])
        missed = expected - usage.cache_read if usage.cache_read < 0.8 * expected else 0
        if expected < 1.5 * self._price.smallest_cached:
            return {}
        if changed:
            return {learnt.FOLDS: 1, learnt.TOKENS_MISSED_BY_FOLDS: missed - expected * (1 - self._experience.hit_rate)}
        return {learnt.CACHEABLE_TOKENS: expected, learnt.CACHED_TOKENS: expected - missed}

    def _loses_by_waiting(self) -> bool:
        """On a first request: whether changing the tools later would cost more than the instruction does meanwhile."""
        if len(self._steps) > 1 or not self._experience.per_turn(learnt.PROSE_TURNS, 0):
            return False
        read, write, goes_on = self._read_price, self._write_price, self._experience.survival[1]
        prefix = sum(self._sizes())
        lost = (
            goes_on
            * (prefix - self._experience.shared(prefix))
            * (write - read)
            * (prefix >= self._price.smallest_cached)
        )
        meanwhile = self._instruction * (goes_on * read + (1 - goes_on) * write)
        return lost > meanwhile + _EMPTY_CONCLUSION * self._price.output

    def _worth_of_asking(self, writer_price: float) -> tuple[float, float]:
        price, experience = self._price, self._experience
        read, write, survival = self._read_price, self._write_price, experience.survival
        now, sizes = self._tokens_of(self._steps[-1]), self._sizes()
        usual = experience.per_turn(learnt.PROSE_TOKENS, sum(map(self._tokens_of, self._prose)))
        share = min(1, experience.per_turn(learnt.PROSE_TURNS, len(self._prose)))
        repeated = experience.per_turn(learnt.REPEATED_TOKENS, self._repeated)
        kept = _CONCLUSION + _STUB * max(1, len(self._prose.get(self._steps[-1], ())))
        prefix = sum(sizes[:-2])
        lag = experience.lag if self._keeps_prefix_cached else prefix
        if self._spares_the_write and self._request.profile.cache_marks == "prompt_cache_breakpoint":
            lag += sum(sizes[-2:-1]) + kept  # the mark comes before the model's turn, which is so paid for twice
        ballast = (
            price.smallest_cached - prefix if read < write else 0
        )  # results that stay, so that the prefix is cached
        unwritten = write - price.input if self._spares_the_write else 0
        gain, later = 0.0, sum(survival[1:])
        listed = self._share_listed_in_stubs()
        cost = self._instruction * (write + read * later)
        cost += self._lost_with_the_tools(sizes) * (write - read)
        for ahead, (reached, goes_on) in enumerate(pairwise(survival)):
            size, has_prose = (usual, share) if ahead else (now, float(now > 0))
            new = size * (1 - listed) - repeated * bool(ahead)
            gain += later * read * (
                new * (0.5 if ballast > 0 else 1) - has_prose * kept
            ) + reached * size * unwritten * (ballast <= 0)
            ballast -= size
            cost += goes_on * has_prose * (_CONCLUSION * price.output + (kept + lag) * (write - read))
            cost += goes_on * size * listed * (write - read)
            cost += goes_on * (size * writer_price + (1 - has_prose) * _EMPTY_CONCLUSION * (price.output + write))
            cost += reached * repeated * write * bool(ahead)  # a repeat of a folded passage must be sent again
            later -= goes_on
        return gain, cost

    def _worth_of_folding(self, steps: list[Step], sizes: list[float]) -> tuple[float, float]:
        read, write, survival = self._read_price, self._write_price, self._experience.survival
        results = [result for step in steps for result in self._prose[step]]
        saved = sum(self._tokens_of(step) - self._stubs_of(step) for step in steps)
        before = sum(sizes[: 2 * self._steps.index(steps[0]) + 1])
        prefix = sum(sizes[:-2]) - saved
        read_again = prefix - before + (self._experience.lag if self._keeps_prefix_cached else before)
        if before < self._price.smallest_cached <= sum(sizes[:-2]):
            # Too short a prefix is not cached at all, until the turns have made it long enough.
            read_again, prefix = 0, max(prefix, before)
            for chance in survival:
                read_again += chance * prefix
                if prefix >= self._price.smallest_cached:
                    break
                prefix += sizes[-2] + _CONCLUSION + _STUB
        gain = saved * read * sum(survival)
        if self._spares_the_write and steps[-1] is self._steps[-2] and sum(sizes[:-4]) >= self._price.smallest_cached:
            gain += self._tokens_of(steps[-1]) * (write - read)  # it was kept out of the cache
        return gain, read_again * (write - read) + self._reading.repeated(results) * write

    def _lost_with_the_tools(self, sizes: list[float]) -> float:
        """The tools come first, so a change to them loses all that is cached."""
        request = self._request
        if not request.conversation.tools or request.searcher or request.recall_from in self._steps[-1].results:
            return 0  # the recall tool changes them anyway
        cached = sum(sizes[:-2]) if len(self._steps) > 1 else self._experience.shared(sum(sizes))
        return cached if cached >= self._price.smallest_cached else 0

    def _share_listed_in_stubs(self) -> float:
        """Where a tool takes URLs or ids, a stub lists those of every hit."""
        results = self._prose.get(self._steps[-1], [])
        if not results or self._request.searcher:
            return 0
        stubs = sum(map(estimate, write_stubs(results, "", self._request.conversation).values()))
        return min(1, max(0, stubs - _STUB * len(results)) / sum(map(self._reading.size, results)))

    @property
    def _asked_since(self) -> Step | None:
        """By the plans of earlier requests."""
        return next((step for step, plan in self._plans.items() if plan.asks), None)

    @property
    def _instruction(self) -> float:
        return _INSTRUCTION + _PER_FURTHER_TOOL * max(0, len(self._request.conversation.functions) - 1)

    @property
    def _spares_the_write(self) -> bool:
        """A client's own last mark has the newest results written whatever the proxy does."""
        return self._request.can_mark and not self._request.client_marks

    @property
    def _keeps_prefix_cached(self) -> bool:
        """Where entries are written only at marks, a fold without a mark before it loses them all."""
        return not self._caches or self._request.profile.cache_marks is None or self._request.can_mark

    @property
    def _read_price(self) -> float:
        hit_rate = self._experience.hit_rate if self._caches else 0
        return hit_rate * self._price.read + (1 - hit_rate) * self._write_price

    @property
    def _write_price(self) -> float:
        return self._price.write if self._caches else self._price.input

    @cached_property
    def _repeated(self) -> float:
        return self._reading.repeated(result for step in self._prose if step.turn for result in self._prose[step])

    def _tokens_of(self, step: Step) -> float:
        return sum(map(self._reading.size, self._prose.get(step, ()))) * self._experience.scale

    def _stubs_of(self, step: Step) -> float:
        stubs = self._ready[step].stubs
        return sum(estimate(stubs.get(result.id, "")) for result in self._prose.get(step, ())) * self._experience.scale

    def _sizes(self) -> list[float]:
        """Of the tools, and then of each step's inputs and turn, as the last request sent them."""
        sizes = [sum(estimate(f"{tool.description}{tool.schema}") for tool in self._request.conversation.tools)]
        sizes[0] += self._instruction * bool(self._asked_since)
        scale = self._experience.scale
        for step in self._steps:
            prose = self._prose.get(step, ())
            inputs = (sum(map(_size, step.inputs)) - sum(estimate(result.text) for result in prose)) * scale
            sizes.append(inputs + (self._stubs_of(step) if step in self._folded else self._tokens_of(step)))
            sizes += (
                [_size(step.turn) * scale + _CONCLUSION * (step in self._folded and step in self._prose)]
                if step.turn
                else []
            )
        return sizes

    def _is_past(self, share: float) -> bool:
        window = self._price.context_window
        return window is not None and sum(self._sizes()) > share * window

    def _note(self, action: str, reason: str, gain: float, cost: float) -> None:
        turns = round(sum(self._experience.survival[1:]), 1)
        self._request.note(NAME, action, reason, gain=round(gain / 1e6, 8), cost=round(cost / 1e6, 8), turns_left=turns)


def _size(message: Message) -> float:
    return (
        4
        + sum(estimate(text.value) for text in message.texts)
        + sum(estimate(call.arguments) for call in message.calls)
    )
