"""Shadow and control conversations go upstream unchanged. For a shadow one, the audit estimates the saving."""

import asyncio
from dataclasses import replace
from typing import Literal

from gistline.adapters import tokens
from gistline.adapters.cache_simulator import CacheSimulator
from gistline.adapters.dialects.base import WireDialect
from gistline.policies.conversation import Json
from gistline.policies.pricing import Usage
from gistline.policies.steps import digest
from gistline.policies.upstream import Reply, Request, drain
from gistline.proxy.accounting import account_for, count_output
from gistline.proxy.audit import conversation_id, describe_decisions
from gistline.proxy.config import RouteConfig
from gistline.proxy.routes import Route

Arm = Literal["live", "shadow", "control"]


def arm_of(route: RouteConfig, request: Request) -> Arm:
    """Drawn from the conversation's id, so that every turn and every replica agrees."""
    if not (route.shadow or route.control):
        return "live"
    draw = int(conversation_id(request), 16) / 16**16
    return "control" if draw < route.control else "shadow" if 1 - draw <= route.shadow else "live"


async def estimate(route: Route, real: Request) -> Json | None:
    """Runs the route's policies on the turn that was just answered, with stand-in conclusions."""
    dialect, steps, reply = real.dialect, real.conversation.steps, real.journal.calls[-1].reply
    assert isinstance(dialect, WireDialect)
    if reply.finish == "failed":
        return None
    earlier = []
    if len(steps) > 1 and (turn := steps[-2].turn) and turn.start:  # the previous request is what the cache would hold
        body = {**real.body, dialect.history_key: real.body[dialect.history_key][: turn.start]}
        earlier = [await _rehearse(route, real, body, None)]
    rehearsed = await _rehearse(route, real, real.body, reply)
    figures = await asyncio.to_thread(_figures, real, [*earlier, rehearsed], dialect)
    for request in (*earlier, rehearsed):
        request.release()
    return figures


async def _rehearse(route: Route, real: Request, body: Json, reply: Reply | None) -> Request:
    assert isinstance(real.dialect, WireDialect)
    request = route.request(real.dialect, body, None, real.memory.store, digest(b"shadow", real.memory.credential))
    request.preview = reply is None
    if request.conversation.server_can_clear and request.profile.clears_results:
        # The provider's clearing is estimated as a fold, since no turn was signed with the added tools.
        request.target = replace(request.target, profile=request.profile.model_copy(update={"binds_thinking": False}))
    await drain(route.rehearsal(reply or Reply()).send(request))
    return request


def _figures(real: Request, rehearsed: list[Request], dialect: WireDialect) -> Json:
    price, journal = real.target.price, rehearsed[-1].journal
    output, added = count_output(real.journal.calls[-1].reply), sum(map(tokens.count, journal.withheld_output))
    model: Literal["automatic", "none"] = "automatic" if real.asks_for_cache else "none"
    direct_cache, own_cache = (CacheSimulator(model, price.smallest_cached if price else 0) for _ in range(2))
    direct = own = Usage()
    for request in rehearsed:
        direct = direct_cache.request(request.conversation, [], output)
        own = own_cache.request(dialect.read(request.journal.calls[-1].body), [], output + added)
    own += journal.auxiliary_usage
    paid = account_for(real).cost_actual
    share = price.cost(own) / price.cost(direct) if price and price.cost(direct) else 1
    return {
        "input_tokens_sent": own.prompt,
        "output_tokens_added": own.output - output,
        "cost_original": paid,
        "cost_actual": None if paid is None else paid * share,
        "decisions": describe_decisions(rehearsed[-1]),
    }
