"""Serves /dashboard and /metrics, and decides who may see them."""

import asyncio
import hmac
from base64 import b64decode
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cached_property, partial

from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route

from gistline.proxy.access import is_loopback
from gistline.proxy.gateway import Gateway
from gistline.proxy.reporting.dashboard import Dashboard
from gistline.proxy.reporting.metrics import Metrics

View = Callable[[Request], Awaitable[Response]]
_HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff", "referrer-policy": "no-referrer"}
_FORWARDING_HEADERS = ("forwarded", "x-forwarded-for", "x-real-ip")


class Pages:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway, self._metrics = gateway, Metrics()
        gateway.audit.observers.append(self._metrics.observe)
        views: dict[str, View] = {"/metrics": self._scrape, "/dashboard/data": self._data}
        views |= {"/dashboard": self._page, "/dashboard/": self._page}
        self.routes = [Route(path, partial(self._guarded, view), name=path) for path, view in views.items()]

    def close(self) -> None:
        if "_dashboard" in vars(self):
            self._dashboard.close()

    @cached_property
    def _dashboard(self) -> Dashboard:
        return Dashboard(self._gateway.config.audit.path)

    async def _scrape(self, _: Request) -> Response:
        text = await asyncio.to_thread(self._metrics.exposition)
        return Response(text, media_type="text/plain; version=0.0.4")

    async def _page(self, _: Request) -> Response:
        return HTMLResponse(self._dashboard.page, headers={"content-security-policy": self._dashboard.security_policy})

    async def _data(self, request: Request) -> Response:
        conversation = request.query_params.get("conversation", "")
        if conversation and not (conversation.isascii() and conversation.isalnum()):
            return PlainTextResponse("That is not a conversation's id.", 400)
        return Response(await self._dashboard.data(conversation), media_type="application/json")

    async def _guarded(self, view: View, request: Request) -> Response:
        response = self._refusal(request) or await view(request)
        response.headers.update(_HEADERS)
        return response

    def _refusal(self, request: Request) -> Response | None:
        headers = request.headers
        if keys := self._gateway.config.client_keys:
            if any(hmac.compare_digest(given, key.encode()) for given in _presented_keys(request) for key in keys):
                return None
            challenge = {"www-authenticate": 'Basic realm="gistline"'}
            return PlainTextResponse("Give a client key, as the password or as a bearer token.", 401, challenge)
        if not (request.client and is_loopback(request.client.host)) or any(h in headers for h in _FORWARDING_HEADERS):
            return PlainTextResponse("To see this from another machine, set `client_keys` in the config.", 403)
        if not self._gateway.access.is_known_host(headers):
            return PlainTextResponse("Add this host name to `allowed_hosts`, or set `client_keys`.", 403)
        if "origin" in headers or headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
            return PlainTextResponse("Other web pages may not open this one. Type its address instead.", 403)
        return None


def _presented_keys(request: Request) -> list[bytes]:
    """Only these pages take HTTP Basic. A browser resends it unasked, so under /v1 any web page could spend with it."""
    scheme, _, value = request.headers.get("authorization", "").partition(" ")
    keys = [request.headers.get("x-gistline-key", "").encode(), value.strip().encode()]
    if scheme.lower() == "basic":
        with suppress(ValueError):
            keys += b64decode(value).split(b":", 1)
    return keys
