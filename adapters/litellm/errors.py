"""LiteLLM's exceptions, as the errors that the provider sent."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from gistline.adapters.json_body import as_object, as_text, parse_object
from gistline.policies.upstream import ProxyError

_SECRET_NAME = re.compile(r"key|secret|token|credential|password|authorization", re.IGNORECASE)
_SHORTEST_SECRET = 8
_OWN_PREFIXES = re.compile(r"^(litellm\.\w+: |\w+Error: |\w+Exception ?(\w+Error)? ?[-:] )+")
_OWN_ENDINGS = re.compile(r"Traceback \(most recent|Handle with `litellm")
_RETRY_HEADERS = ("retry-after", "retry-after-ms")
# By name, because LiteLLM's providers use aiohttp and two editions of httpx.
_TIMEOUTS = {"TimeoutError", "TimeoutException"}
_BROKEN_CONNECTIONS = {"ConnectionError", "ClientError", "TransportError"}
_NATIVE_CLIENT_FAILED = "could not reach the provider"  # its Rust client raises a bare RuntimeError


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(16):
        if error is None:
            return
        yield error
        error = getattr(error, "original_exception", None) or error.__cause__ or error.__context__


def as_proxy_error(upstream: str, error: Exception, settings: Mapping[str, Any]) -> ProxyError:
    causes = list(_causes(error))
    if own := next((cause for cause in causes if isinstance(cause, ProxyError)), None):
        return own
    kinds = {kind.__name__ for cause in causes for kind in type(cause).__mro__ if "boto" not in kind.__module__}
    status = _status(causes)
    if status == 408 or kinds & _TIMEOUTS:
        return ProxyError(504, "upstream_timeout", f"Upstream `{upstream}` did not answer in time.")
    if kinds & _BROKEN_CONNECTIONS or str(causes[-1]).startswith(_NATIVE_CLIENT_FAILED):
        return ProxyError(502, "upstream_connection_failed", f"The connection to upstream `{upstream}` failed.")
    message = _message(error)
    for secret in sorted({*_secrets(settings), *_secrets(os.environ)}, key=len, reverse=True):
        message = message.replace(secret, "REDACTED")
    code = "context_length_exceeded" if "ContextWindowExceededError" in kinds else "upstream_error"
    return ProxyError(status, code, message)


def _status(causes: list[BaseException]) -> int:
    """The innermost is the provider's own, which LiteLLM's classes round off. Its Rust client gives it in `args`."""
    statuses = (getattr(cause, "status_code", None) or next(iter(cause.args), None) for cause in reversed(causes))
    return next((status for status in statuses if type(status) is int and 400 <= status < 600), 502)


def _message(error: Exception) -> str:
    text = as_text(getattr(error, "message", None)) or str(error) or type(error).__name__
    text = _OWN_PREFIXES.sub("", _OWN_ENDINGS.split(text)[0]).strip()
    body = parse_object(text[text.find("{") : text.rfind("}") + 1].encode(errors="replace")) or {}
    return as_text(as_object(body.get("error")).get("message")) or as_text(body.get("message")) or text


def _secrets(settings: Mapping[str, Any]) -> Iterator[str]:
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from _secrets(value)
        elif isinstance(value, str) and len(value) >= _SHORTEST_SECRET and _SECRET_NAME.search(str(name)):
            yield value.removeprefix("Bearer ")


def retry_headers(error: Exception) -> list[tuple[bytes, bytes]]:
    for cause in _causes(error):
        response = getattr(cause, "response", None)
        for source in (getattr(cause, "headers", None), getattr(response, "headers", None)):
            headers = dict(source or {})
            if found := [(name.encode(), str(headers[name]).encode()) for name in _RETRY_HEADERS if name in headers]:
                return found
    return []
