"""Who may call, whose state they see, and which of their headers go upstream."""

import hmac
from collections.abc import Mapping
from dataclasses import dataclass
from ipaddress import ip_address

from gistline.adapters.http import KEY_HEADERS
from gistline.adapters.text_files import InputError
from gistline.policies.steps import digest
from gistline.policies.upstream import ProxyError
from gistline.proxy.config import Config

_OWN_KEY_HEADER = "x-gistline-key"
_NOT_FORWARDED = frozenset(
    "host connection keep-alive transfer-encoding content-length accept-encoding te trailer upgrade expect cookie "
    "proxy-authorization proxy-connection http2-settings origin referer".split()
)


@dataclass(slots=True)
class Caller:
    credential: bytes
    """A hash of the caller's keys."""
    headers: dict[str, str]
    """Those that go upstream."""
    client_keys: frozenset[bytes]
    """Those of the proxy's keys that it presented."""


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def check_exposure(config: Config, host: str) -> None:
    has_open_route = not all(config.client_keys or route.client_keys for route in config.routes)
    if config.can_be_spent and has_open_route and not is_loopback(host):
        raise InputError(
            f"Refusing to listen on {host}: anyone who can reach it could use its upstream keys, local models or "
            "corpora. Add `client_keys` to the config, or listen on 127.0.0.1."
        )


class Access:
    def __init__(self, config: Config) -> None:
        self._keys = [key.encode() for key in config.client_keys]
        self._by_route = {
            route.name: {key.encode() for key in route.client_keys or config.client_keys} for route in config.routes
        }
        self._every_key = set(self._keys).union(*self._by_route.values())
        self._hosts = {host.lower() for host in config.allowed_hosts}
        self._checks_host = config.can_be_spent

    def admit(self, headers: Mapping[str, str]) -> Caller:
        presented = {name: _bare_key(headers[name]) for name in (_OWN_KEY_HEADER, *KEY_HEADERS) if name in headers}
        own = {
            name for name, key in presented.items() if any(hmac.compare_digest(key, known) for known in self._every_key)
        }
        if not own and all(self._by_route.values()):
            message = f"Send one of the proxy's client keys as the API key, or in the {_OWN_KEY_HEADER} header."
            raise ProxyError(401, "invalid_api_key", message)
        if not own:
            self._refuse_web_pages(headers)
        forwarded = {
            name: value
            for name, value in headers.items()
            if name not in _NOT_FORWARDED and name not in own and not name.startswith("x-gistline-")
        }
        return Caller(digest(*sorted(set(presented.values()))), forwarded, frozenset(presented[name] for name in own))

    def may_use(self, caller: Caller, route: str) -> bool:
        keys = self._by_route.get(route)
        return keys is not None and (not keys or not keys.isdisjoint(caller.client_keys))

    def require(self, caller: Caller, route: str) -> None:
        if not self.may_use(caller, route):
            status = 403 if caller.client_keys else 401
            raise ProxyError(status, "invalid_api_key", f"Route `{route}` needs one of its own client keys.")

    def _refuse_web_pages(self, headers: Mapping[str, str]) -> None:
        """Any page can send requests to loopback, from its own origin or by pointing its own name there."""
        if "origin" in headers or headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
            raise ProxyError(403, "browser_refused", "Requests from web pages need `client_keys` in the config.")
        if self._checks_host and not self.is_known_host(headers):
            raise ProxyError(403, "host_refused", "Add this host name to `allowed_hosts`, or set `client_keys`.")

    def is_known_host(self, headers: Mapping[str, str]) -> bool:
        host = headers.get("host", "").lower()
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        return is_loopback(name) or name in self._hosts


def _bare_key(value: str) -> bytes:
    scheme, _, key = value.strip().partition(" ")
    return (key.strip() if scheme.lower() == "bearer" else value.strip()).encode()
