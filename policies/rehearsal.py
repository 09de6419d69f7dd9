"""Stands in for the upstream, so that policies can act on a turn which the model has already answered unedited."""

from collections.abc import Callable
from contextlib import aclosing
from dataclasses import replace

from gistline.policies.argument_stripper import with_member
from gistline.policies.conversation import Call
from gistline.policies.pricing import Usage
from gistline.policies.screen import Carrier, Screen
from gistline.policies.text_protocol import find_action
from gistline.policies.upstream import Answer, Events, Model, Reply, Request, Sampling, Upstream, UpstreamCall

STAND_IN = (
    "Stand-in: the results name the person, the place and the year that the question asks about, and two "
    "of the sources agree on all three. One further detail is still unconfirmed, so the next search should look for "
    "it in another source before a final answer is given."
)


def with_conclusion(text: str, calls: list[Call], carrier: Carrier | None, conclusion: str) -> tuple[str, list[Call]]:
    """The turn as a model that follows the instruction would have written it."""
    if carrier and not carrier.functions and find_action(text):
        text = f"<{carrier.name}>{conclusion}</{carrier.name}>{text}"
    written = []
    for call in calls:
        if carrier and call.name in carrier.functions and call.arguments.lstrip()[:1] in ("{", ""):
            call, conclusion = replace(call, arguments=with_member(call.arguments, carrier.name, conclusion)), ""
        written.append(call)
    return text, written


class Rehearsal:
    def __init__(self, upstream: Upstream, reply: Reply) -> None:
        """`upstream` gets a preview, so it notes what would be sent and calls nothing."""
        self._upstream, self._reply = upstream, reply

    async def send(self, request: Request) -> Events:
        async with aclosing(self._upstream.send(replace(request, preview=True))) as events:
            async for _ in events:
                pass
        if request.preview:
            return
        conclusion = STAND_IN if request.awaiting_conclusion else ""
        text, calls = with_conclusion(self._reply.text, self._reply.calls, request.carrier, conclusion)
        screen = Screen(request.carrier)
        screen.whole_text(text, cut_off=False)
        for call in calls:
            screen.whole_call(call.id, call.name, call.arguments)
        request.journal.calls[-1].status = 200
        request.journal.withheld_output.append(screen.removed)
        yield Answer(self._reply, screen, recalled_chars=0)
        await request.memory.save()


class StandInWriter:
    """In place of a two-stage writer, whose calls would cost money."""

    def __init__(self, real: Model, count: Callable[[str], int]) -> None:
        self.name, self._real, self._count = real.name, real, count

    def can_think(self, request: Request) -> bool:
        return False

    def input_price(self, request: Request) -> float:
        return self._real.input_price(request)

    async def complete(self, request: Request, prompt: str, sampling: Sampling) -> Reply:
        reply = Reply(STAND_IN, finish="complete", usage=Usage(self._count(prompt), output=self._count(STAND_IN)))
        request.journal.calls.append(UpstreamCall(replace(request, auxiliary=True), {}, 200, reply))
        return reply
