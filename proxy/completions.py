"""The proxied APIs, and the preview of what they would send."""

import time
from contextlib import aclosing

from gistline.adapters.json_body import encode, parse_request
from gistline.policies.upstream import Head, ProxyError, Request, Upstream, compute
from gistline.proxy.access import Caller
from gistline.proxy.audit import describe_decisions
from gistline.proxy.endpoint import JSON_HEADERS, Connection, Endpoint
from gistline.proxy.routes import Route
from gistline.proxy.shadow import arm_of, estimate


class Completions(Endpoint):
    async def handle(self, connection: Connection, caller: Caller) -> None:
        route, request, upstream = await self.read(connection, caller)
        entry = connection.entry
        if upstream is route.rewriting and (arm := arm_of(route.config, request)) != "live":
            entry.arm, upstream = arm, route.direct
            request.note("proxy", "sent_unedited", arm)
        head, whole = None, b""
        async with connection.while_connected(), aclosing(upstream.send(request)) as events:
            async for event in events:
                if isinstance(event, list):
                    if connection.started:
                        await connection.write(b"".join([frame.raw for frame in event]))
                    else:
                        whole += b"".join([frame.raw for frame in event])
                elif isinstance(event, Head):
                    head = event
                    if head.streamed:
                        await connection.start(head.status, head.headers)
        assert head
        if head.streamed:
            await connection.write(b"", more=False)
        else:
            await connection.respond(head.status, head.headers, whole)
        if head.status != 200:
            connection.entry.error = "upstream_error"
        elif (
            (calls := request.journal.calls) and not calls[-1].request.auxiliary and calls[-1].reply.finish == "failed"
        ):
            connection.entry.error = "unfinished_reply"
        elif entry.arm == "shadow":
            entry.replied = time.time()
            entry.estimate = await estimate(route, request)

    async def read(self, connection: Connection, caller: Caller) -> tuple[Route, Request, Upstream]:
        gateway, entry = self.gateway, connection.entry
        raw = await connection.body()
        body = await compute(len(raw), parse_request, raw)
        route = gateway.routes.pick(connection.route_name, body.get("model"))
        entry.route, entry.model = route.name, route.config.model or body.get("model") or route.model
        gateway.access.require(caller, route.name)
        override = connection.headers.get("x-gistline-policy", "").strip().lower()
        if override not in ("", "passthrough"):
            raise ProxyError(400, "invalid_request", "The x-gistline-policy header can only be `passthrough`.")
        entry.policy = override or route.policy
        request = entry.request = await compute(
            len(raw), route.request, self.dialect, body, raw, gateway.store, caller.credential
        )
        request.headers, request.query, request.size = caller.headers, connection.query, len(raw)
        if entry.policy == "passthrough":
            request.note("proxy", "sent_unedited", "off_header" if override else "passthrough_route")
        return route, request, route.direct if override else route.rewriting


class Preview(Completions):
    is_audited = False

    async def handle(self, connection: Connection, caller: Caller) -> None:
        _, request, upstream = await self.read(connection, caller)
        request.preview = True
        async with connection.while_connected():
            async for _ in upstream.send(request):
                pass
        sent = request.journal.calls[-1].body if request.journal.calls else None
        preview = {"request": sent, "decisions": describe_decisions(request)}
        await connection.respond(200, JSON_HEADERS, encode(preview))
