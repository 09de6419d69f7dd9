"""Any provider that LiteLLM knows, in any dialect."""

from collections.abc import Iterable
from contextlib import aclosing
from copy import deepcopy
from importlib import import_module
from typing import Any

from gistline.adapters.dialects.base import WireDialect
from gistline.adapters.json_body import without_none
from gistline.adapters.litellm import arguments, library
from gistline.adapters.litellm.calls import call
from gistline.adapters.litellm.options import LitellmOptions
from gistline.policies.conversation import Json
from gistline.policies.upstream import Events, Request


class LitellmUpstream:
    def __init__(self, name: str, options: LitellmOptions, configured_models: Iterable[str] = ()) -> None:
        """`configured_models` are the names and globs that the routes send here."""
        self.name, self._options, self._configured_models = name, options, list(configured_models)

    def start(self) -> None:
        library.start_import()

    async def close(self) -> None:
        """LiteLLM's connection pools belong to the process, and it closes them at exit."""

    async def respond(self, request: Request, dialect: WireDialect, body: Json) -> Events:
        fields, settings = arguments.api_fields(dialect.name, body), self._settings(request, body["model"])
        litellm = await library.imported()
        if dialect.name == "responses" and not _speaks_responses(litellm, settings):
            arguments.refuse_stored_state(body)
        async with aclosing(call(litellm, self.name, dialect, fields, settings)) as events:
            async for event in events:
                yield event

    def _settings(self, request: Request, requested_model: str) -> Json:
        options = self._options
        model = arguments.litellm_model(options.model, requested_model, self._configured_models)
        key = arguments.client_key(request.headers) if options.forward_client_key else options.api_key
        settings = deepcopy(options.params)
        if (betas := request.headers.get("anthropic-beta")) and _is_anthropic(model):
            headers = settings.setdefault("extra_headers", {})
            headers["anthropic-beta"] = ",".join(filter(None, (headers.get("anthropic-beta"), betas)))
        return settings | without_none(model=model, api_key=key, api_base=options.api_base, timeout=options.timeout)


def _is_anthropic(model: str) -> bool:
    return any(word in model.lower() for word in ("anthropic", "claude", "inference-profile"))


def _speaks_responses(litellm: Any, settings: Json) -> bool:
    responses = import_module("litellm.responses.main")
    try:
        provider = settings.get("custom_llm_provider")
        return bool(responses.provider_stores_the_conversation(settings["model"], provider, settings))
    except litellm.BadRequestError:  # an unknown provider, which the call itself reports
        return False
