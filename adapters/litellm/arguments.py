"""What a client's request may set. LiteLLM takes API fields and its own settings as one set of keyword arguments."""

import re
from collections.abc import Iterable, Mapping
from copy import deepcopy
from fnmatch import fnmatchcase

from gistline.adapters.dialects.base import wrong_shape
from gistline.adapters.http import KEY_HEADERS
from gistline.adapters.json_body import as_object, as_objects, as_text
from gistline.policies.conversation import Json
from gistline.policies.upstream import ProxyError

_SHARED = "stream temperature top_p tools tool_choice service_tier"
_OPENAI = (
    f"{_SHARED} moderation parallel_tool_calls prompt_cache_key prompt_cache_options prompt_cache_retention "
    "safety_identifier store stream_options top_logprobs user"
)
# `metadata` and `fallbacks` are API fields too, but LiteLLM reads its own settings from them.
_FIELDS = {
    "chat": f"{_OPENAI} messages audio frequency_penalty function_call functions logit_bias logprobs max_tokens "
    "max_completion_tokens modalities n prediction presence_penalty reasoning_effort response_format seed stop "
    "thinking top_k verbosity web_search_options".split(),
    "responses": f"{_OPENAI} input context_management conversation include instructions max_output_tokens "
    "max_tool_calls previous_response_id prompt reasoning text truncation".split(),
    "messages": f"{_SHARED} messages cache_control compaction container context_management diagnostics inference_geo "
    "max_tokens mcp_servers output_config output_format speed stop_sequences system thinking thread top_k".split(),
}
_REQUIRED = {"chat": ("messages",), "responses": ("input",), "messages": ("messages", "max_tokens")}
_PLAIN_NAME = re.compile(r"(?!.*arn:)\w[\w.:@-]*", re.ASCII | re.IGNORECASE)  # an ARN picks the host
_SECRET_REFERENCE = ("os.environ/", "oidc/")


def unsupported(message: str) -> ProxyError:
    return ProxyError(400, "unsupported_parameter", message)


def api_fields(dialect: str, body: Json) -> Json:
    """A copy, because LiteLLM edits what it is given."""
    fields = {name: body[name] for name in _FIELDS[dialect] if body.get(name) is not None}
    for name in _REQUIRED[dialect]:
        if name not in fields:
            raise ProxyError(400, "invalid_request", f"`{name}` is required.")
    if dialect == "messages" and not isinstance(fields.get("tool_choice", {}), dict):  # LiteLLM would crash on it
        raise wrong_shape(("tool_choice",), 'an object, such as {"type": "auto"}')
    if body.get("background"):
        raise unsupported("This upstream does not support `background`.")
    if any(kind.startswith("advisor") for kind in tool_types(body)):  # LiteLLM would call the model and URL it names
        raise unsupported("This upstream does not support the advisor tool.")
    if dialect == "messages" and (user := as_text(as_object(body.get("metadata")).get("user_id"))):
        fields["metadata"] = {"user_id": user}
    return deepcopy(fields)


def tool_types(body: Json) -> list[str]:
    return [as_text(tool.get("type")) for tool in as_objects(body.get("tools"))]


def refuse_stored_state(body: Json) -> None:
    """For a Responses request that becomes a Chat request."""
    for name in ("previous_response_id", "conversation", "prompt"):
        if body.get(name):
            raise unsupported(f"This upstream stores nothing, so `{name}` cannot work. Send the whole history.")
    if any(item.get("type") == "item_reference" for item in as_objects(body.get("input"))):
        raise unsupported("This upstream stores nothing, so `item_reference` cannot work. Send the item itself.")
    if "file_search" in tool_types(body):  # LiteLLM would run it at another provider
        raise unsupported("This upstream does not support the `file_search` tool.")


def litellm_model(own: str | None, requested: str, configured: Iterable[str]) -> str:
    """A name picks the provider, and so who gets the key and whose credentials are spent. The config must fix that."""
    if own and not own.endswith("*"):
        return own
    prefix, parts = (own or "").removesuffix("*"), requested.split("/")
    for pattern in ["*", *configured] if own else configured:
        globs = pattern.split("/")
        has_provider = bool(own) or not set(globs[0]) & set("*?[")
        if has_provider and len(globs) == len(parts) and all(map(_fits, parts, globs)):
            return prefix + requested
    raise ProxyError(
        404,
        "model_not_found",
        f"The config does not let `{requested}` through to LiteLLM. It must name the provider, as in "
        "`model: azure/*` or `match: azure/*`, and a `*` stands for one plain name with no `/`.",
    )


def _fits(part: str, glob: str) -> bool:
    return bool(_PLAIN_NAME.fullmatch(part) and fnmatchcase(part, glob)) if set(glob) & set("*?[") else part == glob


def client_key(headers: Mapping[str, str]) -> str:
    words = next((headers[name].split() for name in KEY_HEADERS if headers.get(name)), [])
    if not words or words[-1].startswith(_SECRET_REFERENCE):  # LiteLLM would look it up among this machine's secrets
        raise ProxyError(401, "invalid_api_key", "This upstream needs your own provider key as the API key.")
    return words[-1]
