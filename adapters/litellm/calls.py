"""One call to LiteLLM, as the events that an HTTP upstream would give."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from gistline.adapters import sse
from gistline.adapters.dialects.base import WireDialect
from gistline.adapters.litellm.errors import as_proxy_error, retry_headers
from gistline.adapters.litellm.replies import ResponsesEvents, as_json
from gistline.policies.conversation import Json
from gistline.policies.upstream import Events, Frame, Head, ProxyError

_FUNCTIONS = {"chat": "acompletion", "responses": "aresponses", "messages": "anthropic_messages"}
_FIXED = {"num_retries": 0, "max_retries": 0, "_skip_mcp_handler": True}
_UNARY_HEADERS = [(b"content-type", b"application/json")]


async def call(litellm: Any, upstream: str, dialect: WireDialect, fields: Json, settings: Json) -> Events:
    """`fields` come from the client and `settings` from the config."""
    started = False
    try:
        response = await getattr(litellm, _FUNCTIONS[dialect.name])(**_FIXED | fields | settings)
        if not fields.get("stream"):
            whole = sse.whole(as_json(response))
            yield Head(200, list(_UNARY_HEADERS), streamed=False)
            yield [whole]
            return
        async with aclosing(_frames(response, dialect.name)) as batches:
            async for frames in batches:
                if not started:  # only now, so that an earlier failure is an HTTP error
                    started = True
                    yield Head(200, list(sse.STREAM_HEADERS), streamed=True)
                yield frames
        if not started:
            raise ProxyError(502, "bad_upstream_response", f"Upstream `{upstream}` sent a stream with no events.")
        if dialect.name == "chat":
            yield [sse.DONE]
    except Exception as error:  # LiteLLM's exceptions have no common base, and it lets those of its providers through
        failure = as_proxy_error(upstream, error, settings)
        if started or failure.code not in ("upstream_error", "context_length_exceeded"):
            raise failure from None
        yield Head(failure.status, _UNARY_HEADERS + retry_headers(error), streamed=False)
        yield [sse.whole(dialect.error_body(failure))]


async def _frames(stream: Any, dialect: str) -> AsyncGenerator[list[Frame], None]:
    parser, events = sse.FrameParser(), ResponsesEvents()
    try:
        async for chunk in stream:
            if isinstance(chunk, bytes | str):
                if frames := parser.feed(chunk.encode() if isinstance(chunk, str) else chunk):
                    yield frames
            elif dialect == "chat":
                yield [sse.frame(as_json(chunk))]
            else:
                whole = events.complete(as_json(chunk)) if dialect == "responses" else [as_json(chunk)]
                yield [sse.frame(event, event["type"]) for event in whole]
        if frames := parser.end():
            yield frames
    finally:
        if close := getattr(stream, "aclose", None):
            await close()
