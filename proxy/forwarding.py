"""The other paths below /v1, which go upstream untouched, and the list of models."""

from collections.abc import AsyncIterable
from contextlib import nullcontext
from fnmatch import fnmatchcase
from urllib.parse import quote

from gistline.adapters.dialects.messages import MESSAGES
from gistline.adapters.http import HttpUpstream, read_limited
from gistline.adapters.json_body import as_objects, encode, parse_object, parse_request
from gistline.policies.upstream import ProxyError, compute
from gistline.proxy.access import Caller
from gistline.proxy.endpoint import JSON_HEADERS, Connection, Endpoint
from gistline.proxy.routes import Route

_CHAT_MODEL_PATHS = ("completions", "messages/", "responses/")


class Forward(Endpoint):
    async def handle(self, connection: Connection, caller: Caller) -> None:
        path: str = connection.scope["path_params"].get("path", "models")
        if {"", ".", ".."} & set(path.replace("\\", "/").split("/")):
            raise ProxyError(404, "not_found", "The path has an empty or relative segment.")
        headers, entry = connection.headers, connection.entry
        body: bytes | AsyncIterable[bytes] | None = None
        model = path.removeprefix("models/") if path.startswith("models/") else None
        is_upload = "json" not in headers.get("content-type", "json")
        if is_upload and ("content-length" in headers or "transfer-encoding" in headers):
            body = connection.chunks()
            caller.headers.update({name: headers[name] for name in ("content-length",) if name in headers})
        elif body := await connection.body() or None:
            fields = await compute(len(body), parse_request, body)
            model = fields.get("model")
        route = self._route(connection, model)
        self.gateway.access.require(caller, route.name)
        entry.route, entry.policy, entry.model = route.name, "passthrough", model
        # A route's chat model must not replace the client's model for embeddings or speech.
        is_for_its_model = path.startswith(_CHAT_MODEL_PATHS) or model in route.config.match
        if isinstance(body, bytes) and model and route.config.model and is_for_its_model:
            body, entry.model = encode({**fields, "model": route.config.model}), route.config.model
        upstream = self.upstream_of(route, path)
        if connection.is_anthropic_client:
            upstream.require(MESSAGES)  # or its key would go to another vendor
        allowed = getattr(self.gateway.config.upstreams[route.config.upstream], "key_paths", ())
        with_held_key = any(fnmatchcase(path, pattern) for pattern in allowed)
        method, target = connection.scope["method"], quote(path, safe="/:@")
        async with (
            nullcontext() if isinstance(body, AsyncIterable) else connection.while_connected(),
            upstream.open(method, target, connection.query, caller.headers, body, with_held_key) as (head, content),
        ):
            await connection.start(head.status, head.headers)
            async for chunk in content.iter_any():
                await connection.write(chunk)
        await connection.write(b"", more=False)

    async def break_off(self, connection: Connection, error: ProxyError) -> None:
        """The body may be a file: leaving the response unfinished drops the connection, which the client notices."""

    def _route(self, connection: Connection, model: object) -> Route:
        if model is not None:
            return self.gateway.routes.pick(connection.route_name, model)
        if route := self._route_without_model(connection):
            return route
        raise ProxyError(404, "route_not_found", "No route matches `*`. Name one in the URL: /routes/NAME/v1/…")

    def _route_without_model(self, connection: Connection) -> Route | None:
        routes = self.gateway.routes
        if connection.route_name:
            return routes.named(connection.route_name)
        for route in routes.all.values() if connection.is_anthropic_client else ():
            if isinstance(route.backend, HttpUpstream) and route.backend.kind == "anthropic":
                return route
        return routes.catch_all

    @staticmethod
    def upstream_of(route: Route, path: str) -> HttpUpstream:
        if not isinstance(route.backend, HttpUpstream):
            raise ProxyError(404, "not_found", f"Upstream `{route.backend.name}` does not serve /v1/{path[:100]}.")
        return route.backend


class Models(Forward):
    """The names that routes match exactly, with the catch-all upstream's own list."""

    async def handle(self, connection: Connection, caller: Caller) -> None:
        routes = self.gateway.routes
        chosen = routes.named(connection.route_name) if connection.route_name else None
        wide, access = self._route_without_model(connection), self.gateway.access
        if chosen:
            access.require(caller, chosen.name)
        wide = wide if wide and access.may_use(caller, wide.name) else None
        is_listed = wide is not None and isinstance(wide.backend, HttpUpstream) and not wide.config.model
        names = [
            name
            for route in ([chosen] if chosen else routes.all.values())
            if access.may_use(caller, route.name)
            for name in [*route.config.match, route.config.model]
            if name and not set(name) & set("*?[") and (chosen or self._is_routed(name, route))
        ]
        if is_listed and (chosen or not names or connection.is_anthropic_client):
            await super().handle(connection, caller)
            return
        models = {name: {"id": name, "object": "model", "created": 0, "owned_by": "gistline"} for name in names}
        if wide and is_listed:
            try:
                async with self.upstream_of(wide, "models").open("GET", "models", "", caller.headers, None) as opened:
                    listed = as_objects((parse_object(await read_limited(opened[1])) or {}).get("data"))
                    models |= {str(model.get("id")): model for model in listed}
            except ProxyError as error:
                connection.entry.error = error.code
        await connection.respond(200, JSON_HEADERS, encode({"object": "list", "data": list(models.values())}))

    @staticmethod
    def _is_routed(name: str, route: Route) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in route.config.match)
