"""What earlier runs teach: how long runs with a set of tools last, and how well a model's cache really hits.

Only counts are stored, so they are shared across credentials.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from math import exp, log
from operator import mul

from gistline.policies.steps import digest
from gistline.policies.upstream import Request

HORIZON = 40
_LAST_COUNTED_TURN = 200
_TAIL = 1.75
"""With nothing learnt, the chance that a run at turn t reaches turn u is (t / u) to this power."""
_PRIOR_RUNS, _PRIOR_STEPS = 3, 0.7
_PRIOR_TOKENS = 2000
_PRIOR_CACHED_TOKENS = 20_000
_PRIOR_FOLDS, _PRIOR_LAG = 2, 50

# Turns are counted from 1, which leaves the numbers below for sums.
OPENING_HITS, PROSE_TURNS, PROSE_TOKENS, REPEATED_TOKENS, LATER_TURNS, ESTIMATED_TOKENS, BILLED_TOKENS = range(-7, 0)
CACHEABLE_TOKENS, CACHED_TOKENS, FOLDS, TOKENS_MISSED_BY_FOLDS = -1, -2, -3, -4


@dataclass
class Experience:
    turn: int
    runs: Mapping[int, int]
    cache: Mapping[int, int]

    @cached_property
    def survival(self) -> list[float]:
        """The chance of at least 0, 1, 2… further requests."""
        turns = range(self.turn, self.turn + HORIZON)
        reached = [self.runs.get(turn, 0) if turn < _LAST_COUNTED_TURN else 0 for turn in turns]
        ended = [max(0, runs - self.runs.get(turn + 1, 0)) for turn, runs in zip(turns, reached, strict=True)]
        steps = [log((turn + 1) / turn) for turn in turns]
        ends_left, steps_left = sum(ended), sum(map(mul, reached, steps))
        chances, tail = [1.0], _TAIL
        for runs, ends, step in zip(reached, ended, steps, strict=True):
            if runs:  # few runs get this far, so the tail is fitted to all of them, and kept beyond the longest
                tail = (ends_left + _PRIOR_STEPS * tail) / (steps_left + _PRIOR_STEPS)
                ends_left, steps_left = ends_left - ends, steps_left - runs * step
            chances.append(chances[-1] * (runs - ends + _PRIOR_RUNS * exp(-tail * step)) / (runs + _PRIOR_RUNS))
        return chances

    def per_turn(self, kind: int, own_total: float) -> float:
        """This run's mean over its turns so far, drawn towards that of earlier runs."""
        turns = self.runs.get(LATER_TURNS, 0)
        weight = min(turns, 2)
        return (own_total + weight * self.runs.get(kind, 0) / max(turns, 1)) / max(self.turn - 1 + weight, 1)

    def shared(self, opening: float) -> float:
        """The tokens of a first request that other runs have cached: all of them, until runs show otherwise."""
        return min(opening, (self.runs.get(OPENING_HITS, 0) + opening) / max(self.runs.get(1, 0), 1))

    @cached_property
    def scale(self) -> float:
        """Billed tokens for each estimated one. Links and numbers take more than plain prose."""
        billed, estimated = (self.runs.get(kind, 0) + _PRIOR_TOKENS for kind in (BILLED_TOKENS, ESTIMATED_TOKENS))
        return min(2, max(0.7, billed / estimated))

    @property
    def hit_rate(self) -> float:
        """On requests that only add to the one before."""
        cached, cacheable = (
            self.cache.get(kind, 0) + _PRIOR_CACHED_TOKENS for kind in (CACHED_TOKENS, CACHEABLE_TOKENS)
        )
        return min(1, cached / cacheable)

    @property
    def lag(self) -> float:
        """The tokens before a fold that miss the cache although they did not change."""
        missed = self.cache.get(TOKENS_MISSED_BY_FOLDS, 0) + _PRIOR_FOLDS * _PRIOR_LAG
        return max(0, missed / (self.cache.get(FOLDS, 0) + _PRIOR_FOLDS))


def _keys(request: Request) -> tuple[bytes, bytes]:
    conversation = request.conversation
    names = sorted(tool.name for tool in conversation.tools)
    if not names:  # an agent that calls its tools in text is known by its system prompt and its first tool
        names = [message.text[:80] for message in conversation.messages[:1] if message.role == "system"]
        names += [result.call.name for result in islice(conversation.results(), 1)]
    return digest(b"runs", *map(str.encode, names)), digest(
        b"cache", request.target.upstream.encode(), request.target.model.encode()
    )


async def recall_experience(request: Request) -> Experience:
    runs, cache = await request.memory.store.counts(_keys(request))
    return Experience(len(request.conversation.steps), runs, cache)


async def add_experience(request: Request, runs: Mapping[int, float], cache: Mapping[int, float]) -> None:
    if (turn := len(request.conversation.steps)) <= _LAST_COUNTED_TURN:
        runs = {**runs, turn: 1, LATER_TURNS: int(turn > 1)}
    sums = [{kind: round(amount) for kind, amount in given.items()} for given in (runs, cache)]
    await request.memory.store.count(dict(zip(_keys(request), sums, strict=True)))
