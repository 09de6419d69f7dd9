"""Some models sign their thinking together with all that came before it, so that an edit to the history voids it.

`AppendOnly` goes around a route's policies and limits what they may change. `ThinkingFallback` goes around its
upstream, for the requests whose prefix has changed all the same.
"""

from contextlib import aclosing
from dataclasses import replace

from gistline.policies import recall
from gistline.policies.prose import Selection
from gistline.policies.upstream import Events, Head, Request, Upstream, drain

NAME = "proxy"


class AppendOnly:
    def __init__(self, policies: Upstream, direct: Upstream, selection: Selection) -> None:
        self._policies, self._direct, self._selection = policies, direct, selection

    async def send(self, request: Request) -> Events:
        may_edit = not request.profile.binds_thinking or await self._limit(request)
        async with aclosing((self._policies if may_edit else self._direct).send(request)) as events:
            async for event in events:
                yield event

    async def _limit(self, request: Request) -> bool:
        """Tools can be added only while no thinking is bound to them, so on the first request or never."""
        conversation = request.conversation
        searcher = self._selection.searcher(conversation) if conversation.server_can_clear else None
        signed = [step for step in conversation.steps if step.turn and step.turn.signed]
        if searcher is None:
            first = next(
                (result for result in conversation.results() if self._selection.fits(result, conversation)), None
            )
            before = conversation.steps[
                : next((at for at, step in enumerate(conversation.steps) if first in step.results), 0)
            ]
            if any(step in signed for step in before):
                request.note(NAME, "sent_unedited", "thinking_bound_to_prefix")
                return False
            if first:
                request.offer_recall(first)
            return True
        turns = await request.memory.load(recall.NAME, recall.Note)
        if any(step not in turns for step in signed):
            # Lost state cannot be told from a run that began without the proxy, for which this drops nothing.
            request.edits.drop_thinking = True
            request.note(NAME, "thinking_may_be_dropped", "state_missing")
            if not any(step in turns for step in signed):
                return False
        request.searcher = searcher
        request.offer_recall(None)
        return True


class ThinkingFallback:
    def __init__(self, upstream: Upstream) -> None:
        self._upstream = upstream

    async def send(self, request: Request) -> Events:
        is_exposed = request.profile.binds_thinking and any(message.signed for message in request.conversation.messages)
        async with aclosing(self._upstream.send(request)) as events:
            async for event in events:
                if is_exposed and isinstance(event, Head) and event.status == 400 and not request.edits.drop_thinking:
                    frames = await drain(events)
                    if any(word in frame.raw.lower() for frame in frames for word in (b"signature", b"bound to")):
                        break
                    yield event
                    yield frames
                else:
                    yield event
            else:
                return
        request.note(NAME, "thinking_dropped", "prefix_changed")
        retry = replace(request, edits=replace(request.edits, drop_thinking=True))
        async with aclosing(self._upstream.send(retry)) as events:
            async for event in events:
                yield event
