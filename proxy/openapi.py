"""/openapi.json: the proxy's own endpoints. They are plain ASGI apps, so FastAPI cannot describe them."""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType
from msgspec.json import schema_components

from gistline.adapters.dialects.base import WireDialect
from gistline.adapters.dialects.chat import CHAT
from gistline.adapters.dialects.registry import DIALECTS
from gistline.policies.conversation import Json
from gistline.policies.retrieval import Passage
from gistline.policies.thinkqe import LONGEST_QUERY
from gistline.proxy import rewriting
from gistline.proxy.routes import LONGEST_MODEL_NAME

_COMPONENT = "#/components/schemas/{name}"
_KEYS = {
    "bearer": {"type": "http", "scheme": "bearer", "description": "A client key, or the provider's key to forward."},
    "client_key": {"type": "apiKey", "in": "header", "name": "x-gistline-key"},
}


class Usage(Struct, forbid_unknown_fields=True):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int


class Rewrite(Struct, forbid_unknown_fields=True):
    query: str
    original: str
    expansions: list[str]
    terms: dict[str, int]
    keywords: str
    results: list[Passage]
    rounds: int
    cached: bool
    notes: list[str]
    usage: Usage


class ProxiedRequest(Struct):
    """A request as the proxied API takes it."""

    model: Annotated[str, Meta(min_length=1, max_length=LONGEST_MODEL_NAME)]


class Message(Struct):
    role: str


class RequestWithMessages(ProxiedRequest):
    """A request as the proxied API takes it."""

    messages: Annotated[list[Message], Meta(min_length=1)]


class Decision(Struct):
    """As in the audit log, with further fields for some actions."""

    policy: str
    action: str
    reason: str | UnsetType = UNSET


class Preview(Struct, forbid_unknown_fields=True):
    request: dict[str, Any] | None
    decisions: list[Decision]


class Model(Struct):
    id: str


class Models(Struct):
    data: list[Model]


class Health(Struct, forbid_unknown_fields=True):
    status: Literal["ok"]


class Readiness(Struct, forbid_unknown_fields=True):
    status: Literal["ready", "not_ready"]
    models_not_ready: int
    state: Literal["ok", "unavailable"]


class Problem(Struct):
    message: str
    type: str
    code: str | UnsetType = UNSET


class Error(Struct):
    """In Anthropic's form, which has no `code`, under Messages or with the header `anthropic-version`."""

    error: Problem


def _json(shape: type) -> Json:
    return {"application/json": {"schema": {"$ref": _COMPONENT.format(name=shape.__name__)}}}


def _response(description: str, shape: type) -> Json:
    return {"description": description, "content": _json(shape)}


def _get(summary: str, shape: type, others: Json) -> Json:
    return {"summary": summary, "responses": {"200": _response("OK", shape), **others}}


def _post(summary: str, asked: type, shape: type) -> Json:
    errors = {"4XX": _response("The request was refused.", Error), "5XX": _response("It could not be served.", Error)}
    return _get(summary, shape, errors) | {"requestBody": {"required": True, "content": _json(asked)}}


def _preview(dialect: WireDialect) -> Json:
    asked = RequestWithMessages if dialect.history_key == "messages" else ProxiedRequest
    return {"post": _post(f"What a request to /v1/{dialect.endpoint} would send, and why", asked, Preview)}


def _schemas() -> Json:
    shapes = rewriting.RewriteRequest, Rewrite, ProxiedRequest, RequestWithMessages, Preview
    schemas = schema_components((*shapes, Models, Health, Readiness, Error), ref_template=_COMPONENT)[1]
    asked = schemas["RewriteRequest"]
    asked["description"] = "A field that is null counts as absent."
    asked["additionalProperties"] = {"type": "null"}
    for field in asked["properties"].values():
        if field.get("default") is not None:
            field["type"] = [field["type"], "null"]
    asked["properties"]["query"] |= {"minLength": 1, "description": f"Up to {LONGEST_QUERY:,} characters, not blank."}
    return schemas


def document() -> Json:
    rewrite = _post("Expand a query with ThinkQE, and retrieve with it", rewriting.RewriteRequest, Rewrite)
    events = "With `stream`: a `round` event for each round, a `result` event with the same fields, and `[DONE]`."
    rewrite["responses"]["200"]["content"]["text/event-stream"] = {"schema": {"description": events}}
    any_error = {"default": {"description": "The proxy's error, or the upstream's as it came."}}
    not_ready = {"503": _response("A local model is loading, or failed to load.", Readiness)}
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "gistline",
            "version": "1",
            "description": "The proxy's own endpoints. Each /v1 path is also under /routes/NAME. "
            "For the proxied APIs, see their vendors' descriptions.",
        },
        "security": [{}, *({name: []} for name in _KEYS)],
        "paths": {
            f"/v1/{rewriting.ENDPOINT}": {"post": rewrite},
            "/v1/preview": _preview(CHAT),
            **{f"/v1/preview/{dialect.endpoint}": _preview(dialect) for dialect in DIALECTS.values()},
            "/v1/models": {"get": _get("The routes' models and the upstream's", Models, any_error)},
            "/healthz": {"get": _get("Liveness", Health, {}) | {"security": []}},
            "/readyz": {"get": _get("Readiness", Readiness, not_ready) | {"security": []}},
        },
        "components": {"schemas": _schemas(), "securitySchemes": _KEYS},
    }
