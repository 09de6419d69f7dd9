"""The web app."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.routing import Route

from gistline.adapters.dialects.chat import CHAT
from gistline.adapters.dialects.registry import DIALECTS
from gistline.policies.upstream import ProxyError
from gistline.proxy import openapi, rewriting
from gistline.proxy.completions import Completions, Preview
from gistline.proxy.config import Config
from gistline.proxy.endpoint import Endpoint
from gistline.proxy.forwarding import Forward, Models
from gistline.proxy.gateway import Gateway
from gistline.proxy.reporting.pages import Pages


def create_app(config: Config) -> FastAPI:
    gateway = Gateway(config)
    pages = Pages(gateway)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        await gateway.start()
        yield
        pages.close()
        await gateway.aclose()

    app = FastAPI(title="gistline", lifespan=lifespan, docs_url=None, redoc_url=None, redirect_slashes=False)
    app.openapi = openapi.document  # type: ignore[method-assign]
    endpoints: list[tuple[str, Endpoint, list[str]]] = [
        *(
            (dialect.endpoint, Completions(gateway, dialect.endpoint, dialect), ["POST"])
            for dialect in DIALECTS.values()
        ),
        *(
            (f"preview/{dialect.endpoint}", Preview(gateway, "preview", dialect), ["POST"])
            for dialect in DIALECTS.values()
        ),
        ("preview", Preview(gateway, "preview"), ["POST"]),
        (rewriting.ENDPOINT, rewriting.QueryRewrite(gateway, rewriting.ENDPOINT), ["POST"]),
        ("models", Models(gateway, "models"), ["GET"]),
        ("{path:path}", Forward(gateway, "other"), ["GET", "POST", "PUT", "PATCH", "DELETE"]),
    ]
    for prefix in ("/v1", "/routes/{route}/v1"):
        app.router.routes += [Route(f"{prefix}/{path}", endpoint, methods=verbs) for path, endpoint, verbs in endpoints]
    app.router.routes += pages.routes

    @app.get("/healthz")
    async def healthz() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/readyz")
    async def readyz() -> JSONResponse:
        readiness = await gateway.readiness()
        return JSONResponse(readiness, 200 if readiness["status"] == "ready" else 503)

    app.state.gateway = gateway

    @app.exception_handler(HTTPException)
    async def unknown_path(request: Request, error: HTTPException) -> JSONResponse:
        hint = " The base URL must end in /v1." if error.status_code == 404 else ""
        body = CHAT.error_body(ProxyError(error.status_code, "not_found", f"{error.detail}.{hint}"))
        return JSONResponse(body, error.status_code, error.headers)

    return app
