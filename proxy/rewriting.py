"""`POST /v1/query/rewrite`"""

from contextlib import aclosing
from dataclasses import asdict
from typing import Annotated

import msgspec

from gistline.adapters import sse
from gistline.adapters.dialects.chat import CHAT
from gistline.adapters.json_body import encode, parse_request
from gistline.policies.conversation import Json
from gistline.policies.thinkqe import MOST_ROUNDS, Rewrite, ThinkQe
from gistline.policies.upstream import ProxyError, Request
from gistline.proxy.access import Caller
from gistline.proxy.audit import Entry
from gistline.proxy.endpoint import JSON_HEADERS, Connection, Endpoint
from gistline.proxy.gateway import Gateway

ENDPOINT = "query/rewrite"


class RewriteRequest(msgspec.Struct, forbid_unknown_fields=True):
    query: str
    model: str | None = None
    top_k: Annotated[int, msgspec.Meta(ge=0, le=1000)] = 10
    rounds: Annotated[int, msgspec.Meta(ge=0, le=MOST_ROUNDS)] | None = None
    stream: bool = False


def read_rewrite_request(fields: Json) -> RewriteRequest:
    try:
        return msgspec.convert({key: value for key, value in fields.items() if value is not None}, RewriteRequest)
    except msgspec.ValidationError as error:
        raise ProxyError(400, "invalid_request", f"{str(error)[:300]}.") from None


def open_rewrite(
    gateway: Gateway, entry: Entry, route_name: str | None, asked: RewriteRequest
) -> tuple[ThinkQe, Request]:
    """With neither a route nor a model named, the first ThinkQE route serves."""
    routes = gateway.routes
    if not route_name and asked.model is None:
        route_name = next((name for name, route in routes.all.items() if isinstance(route.rewriting, ThinkQe)), None)
        if route_name is None:
            raise ProxyError(404, "route_not_found", "No route has the policy `thinkqe`.")
    if route_name and asked.model is None and not routes.named(route_name).model:
        raise ProxyError(400, "invalid_request", f"Route `{route_name}` has no `model`. Name one, or give it one.")
    route = routes.pick(route_name, asked.model)
    entry.route, entry.policy, entry.model = route.name, route.policy, route.model or asked.model
    if not isinstance(route.rewriting, ThinkQe):
        raise ProxyError(
            400, "invalid_request", f"Route `{route.name}` has the policy `{route.policy}`, not `thinkqe`."
        )
    body = {"model": entry.model, "messages": [{"role": "user", "content": asked.query}]}
    entry.request = route.request(CHAT, body, None, gateway.store, entry.credential)
    return route.rewriting, entry.request


async def describe(policy: ThinkQe, request: Request, rewrite: Rewrite, top_k: int) -> Json:
    from gistline.adapters.retrievers.query_forms import keywords, weighted_terms  # loads NumPy

    usage = request.journal.auxiliary_usage
    return {
        "query": rewrite.query,
        "original": rewrite.original,
        "expansions": rewrite.expansions,
        "terms": weighted_terms(rewrite.query),
        "keywords": keywords(rewrite.query, rewrite.original),
        "results": [asdict(passage) for passage in await policy.results(rewrite, top_k)] if top_k else [],
        "rounds": rewrite.rounds,
        "cached": rewrite.cached,
        "notes": rewrite.notes,
        "usage": {
            "prompt_tokens": usage.prompt,
            "completion_tokens": usage.output,
            "total_tokens": usage.prompt + usage.output,
        },
    }


class QueryRewrite(Endpoint):
    async def handle(self, connection: Connection, caller: Caller) -> None:
        asked = read_rewrite_request(parse_request(await connection.body()))
        policy, request = open_rewrite(self.gateway, connection.entry, connection.route_name, asked)
        self.gateway.access.require(caller, connection.entry.route or "")
        request.headers = caller.headers
        rewrite, reported = policy.begin(asked.query), 0

        async def send_event(data: Json) -> None:
            if not connection.started:  # only now, so that a wrong key or a dead retriever is an HTTP error
                await connection.start(200, sse.STREAM_HEADERS)
            await connection.write(sse.frame(data).raw)

        async with connection.while_connected(), aclosing(policy.expand(request, rewrite, asked.rounds)) as rounds:
            async for _ in rounds:
                if asked.stream:
                    new, reported = rewrite.expansions[reported:], len(rewrite.expansions)
                    await send_event(
                        {"type": "round", "round": rewrite.rounds, "expansions": new, "query": rewrite.query}
                    )
            result = await describe(policy, request, rewrite, asked.top_k)
        if asked.stream:
            await send_event({"type": "result", **result})
            await connection.write(sse.DONE.raw, more=False)
        else:
            await connection.respond(200, JSON_HEADERS, encode(result))
