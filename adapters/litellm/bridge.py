"""Lets Responses and Messages clients reach a backend that speaks only Chat, by making it a LiteLLM provider."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from dataclasses import replace
from functools import cache
from secrets import token_hex
from typing import Any

from gistline.adapters.backend import Backend
from gistline.adapters.dialects.base import WireDialect
from gistline.adapters.dialects.chat import CHAT
from gistline.adapters.json_body import as_object
from gistline.adapters.litellm import arguments, library
from gistline.adapters.litellm.calls import call
from gistline.policies.conversation import Json
from gistline.policies.upstream import Event, Events, ProxyError, Request

_PROVIDER = "gistline_bridge"
_SETTINGS = {"drop_params": True, "allowed_openai_params": ["reasoning_effort"]}


class _Exchange:
    """The Chat call behind one client request."""

    def __init__(self, backend: Backend, request: Request, model: str) -> None:
        self._backend, self._request, self._model = backend, replace(request, raw=None), model
        self._events: Events | None = None
        self.has_begun = False
        self.failure: ProxyError | None = None

    async def replies(self, body: Json) -> AsyncGenerator[Json, None]:
        self._events = self._backend.respond(self._request, CHAT, {**body, "model": self._model})
        try:
            async for event in self._events:
                self.has_begun = True
                for frame in event if isinstance(event, list) else ():
                    if frame.data:
                        yield frame.data
        except ProxyError as error:
            self.failure = error  # LiteLLM may turn it into an event, which has no status
            raise

    async def aclose(self) -> None:
        if self._events:
            await self._events.aclose()


_exchanges: dict[str, _Exchange] = {}
"""By a ticket that travels as the `api_base`: LiteLLM copies its arguments, so they cannot hold the exchange itself."""


@cache
def _register(litellm: Any) -> None:
    class Provider(litellm.CustomLLM):  # type: ignore[misc]
        async def acompletion(self, messages: list[Json], optional_params: Json, api_base: str, **_: Any) -> Any:
            (reply,) = [data async for data in _exchanges[api_base].replies({**optional_params, "messages": messages})]
            return litellm.ModelResponse(**reply)

        async def astreaming(
            self, messages: list[Json], optional_params: Json, api_base: str, **_: Any
        ) -> AsyncIterator[Any]:
            body = {**optional_params, "messages": messages, "stream": True, "stream_options": {"include_usage": True}}
            ending: Json = {"text": "", "is_finished": True}  # the one form in which LiteLLM keeps the usage
            async for chunk in _exchanges[api_base].replies(body):
                if not chunk["choices"]:
                    ending["usage"] = chunk["usage"]
                elif reason := chunk["choices"][0].get("finish_reason"):
                    ending["finish_reason"] = reason
                else:
                    yield litellm.ModelResponseStream(**chunk)
            yield ending

    litellm.custom_provider_map.append({"provider": _PROVIDER, "custom_handler": Provider()})
    litellm.utils.custom_llm_setup()


class Bridged:
    """The backend reports a failure by raising `ProxyError`."""

    def __init__(self, backend: Backend) -> None:
        self.name, self.backend = backend.name, backend

    async def close(self) -> None:
        await self.backend.close()

    def respond(self, request: Request, dialect: WireDialect, body: Json) -> Events:
        return (self.backend.respond if dialect.name == CHAT.name else self._translated)(request, dialect, body)

    async def _translated(self, request: Request, dialect: WireDialect, body: Json) -> Events:
        fields = arguments.api_fields(dialect.name, body)
        arguments.refuse_stored_state(body)
        litellm = await library.imported()
        _register(litellm)
        ticket, held = token_hex(16), list[Event]()
        exchange = _exchanges[ticket] = _Exchange(self.backend, request, body["model"])
        settings = {"model": f"{_PROVIDER}/{body['model']}", "api_base": ticket, **_SETTINGS}
        if as_object(body.get("tool_choice")).get("disable_parallel_tool_use"):  # which LiteLLM's translation loses
            settings["parallel_tool_calls"] = False
        try:
            async with aclosing(exchange), aclosing(call(litellm, self.name, dialect, fields, settings)) as events:
                async for event in events:
                    if exchange.failure:
                        raise exchange.failure
                    held.append(event)
                    # LiteLLM opens its stream before it asks the backend, whose refusal should be an HTTP error.
                    while exchange.has_begun and held:
                        yield held.pop(0)
            for event in held:
                yield event
        finally:
            del _exchanges[ticket]
