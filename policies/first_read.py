"""Keeps each result's compact form the same from turn to turn, and each passage that it points to in the prompt."""

from collections.abc import Collection, Iterable
from math import inf

from gistline.policies.compaction import compact, passages, pointer
from gistline.policies.conversation import Result, Step, estimate
from gistline.policies.upstream import Request

NAME = "compact"
Note = list[str]
"""The ids of the earlier results that a step's results point to."""


class FirstRead:
    def __init__(self, request: Request, prose: dict[Step, list[Result]]) -> None:
        self._request, self._prose = request, prose
        self._given = {result: request.shown(result) for results in prose.values() for result in results}
        self._first_doubt: dict[str, int] | None = None
        self._sources: dict[Step, list[Result]] = {}
        self._sizes: dict[Result, float] = {}

    async def load(self) -> None:
        """A step with no note was first sent as it is, and stays so."""
        earlier: dict[str, list[Result]] = {}
        notes = await self._request.memory.load(NAME, Note)
        for step, results in self._prose.items():
            if step in notes:
                self._sources[step] = [source for name in notes[step] for source in earlier.get(name, ())]
            for result in results:
                earlier.setdefault(result.id, []).append(result)

    def free_to_fold(self, steps: Collection[Step]) -> set[Step]:
        """Those of the steps that no step which stays points to."""
        free, pinned = set(), set[Result]()
        for step in reversed(self._prose):
            if step in steps and pinned.isdisjoint(self._prose[step]):
                free.add(step)
            else:
                pinned.update(self._sources.get(step, ()))
        return free | {step for step in steps if step not in self._prose}

    def repeated(self, results: Iterable[Result]) -> float:
        """The tokens of the newest results that those results hold too."""
        own = self._passages(self._prose.get(self._request.conversation.current, ()))
        return sum(map(estimate, own & self._passages(results))) if own else 0

    def size(self, result: Result) -> float:
        if result not in self._sizes:  # a very long history does not fit in the cache behind `compact`
            self._sizes[result] = estimate(compact(self._given[result]))
        return self._sizes[result]

    def write(self, folded: Collection[Result], not_sources: Collection[Result], steps_fold_whole: bool) -> None:
        request = self._request
        current = request.conversation.current
        is_new = current in self._prose and current not in self._sources
        # A provider that clears or truncates results does not know what points to them.
        may_point = not (request.searcher or request.conversation.server_may_drop)
        if is_new:
            own = self._passages(self._prose[current])
            read = (result for step in self._prose if step.turn and may_point for result in self._prose[step])
            usable = (result for result in read if result not in folded and result not in not_sources)
            self._sources[current] = [result for result in usable if own & passages(self._given[result])]
        for step, sources in self._sources.items():
            shown = self._passages(source for source in sources if source not in folded)
            for result in self._prose[step]:
                if result in folded:
                    continue
                given = self._given[result]
                repeats = self._unmistakable(shown & passages(given), step) if may_point else frozenset()
                if (text := compact(given, repeats)) != given:
                    request.edits.results[result] = text
                    request.note(NAME, "compacted", result=result)
                if steps_fold_whole:
                    shown |= passages(given)
        if is_new and any(request.shown(result) != self._given[result] for result in self._prose[current]):
            request.memory.add(NAME, current, [source.id for source in self._sources[current]])

    def _unmistakable(self, repeats: frozenset[str], step: Step) -> frozenset[str]:
        """Those whose pointer fits no other passage up to that step."""
        if not repeats:
            return repeats
        if self._first_doubt is None:
            self._first_doubt, owners = {}, dict[str, str]()
            for position, results in enumerate(self._prose.values()):
                for passage in self._passages(results):
                    if owners.setdefault(name := pointer(passage), passage) != passage:
                        self._first_doubt.setdefault(name, position)
        position = list(self._prose).index(step)
        return frozenset(passage for passage in repeats if self._first_doubt.get(pointer(passage), inf) > position)

    def _passages(self, results: Iterable[Result]) -> frozenset[str]:
        return frozenset().union(*(passages(self._given[result]) for result in results))
