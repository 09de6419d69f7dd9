"""An upstream reached over HTTP, on pooled connections."""

from collections.abc import AsyncIterable, AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Literal
from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from gistline.adapters import json_body
from gistline.adapters.dialects.base import WireDialect
from gistline.adapters.sse import LONGEST_FRAME, FrameParser
from gistline.policies.conversation import Json
from gistline.policies.upstream import Events, Frame, Head, ProxyError, Request, compute

KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")
_HOP_BY_HOP = frozenset(
    b"connection keep-alive transfer-encoding content-length content-encoding trailer upgrade "
    b"alt-svc date server".split()
)
_CONNECT_SECONDS = 10
_DIALECTS = {"anthropic": ("messages", "chat"), "api.openai.com": ("chat", "responses")}


class HttpUpstream:
    def __init__(
        self,
        name: str,
        kind: Literal["openai", "anthropic"],
        base_url: str,
        api_key: str | None,
        headers: Mapping[str, str],
        timeout: float,
    ) -> None:
        self.name, self.kind = name, kind
        url = URL(base_url)
        self.host = url.host or ""
        self.dialects = _DIALECTS.get(kind) or _DIALECTS.get(self.host) or ("chat", "responses", "messages")
        """Those that it may speak; the first is for gistline's own prompts."""
        path = url.raw_path.rstrip("/")
        self._base = f"{url.origin()}{path.removesuffix('/v1') + '/v1' if kind == 'anthropic' else path}/"
        self._query = url.raw_query_string
        self._api_key = api_key
        self._headers = {key.lower(): value for key, value in headers.items()}
        self._timeout = aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS, sock_read=timeout)
        # Looked up once: aiohttp's own `trust_env` does it in a thread on every request.
        self._proxy = None if proxy_bypass(self.host) else getproxies().get(url.scheme)
        self._session: aiohttp.ClientSession | None = None

    async def close(self) -> None:
        if self._session:
            await self._session.close()
            self._session = None

    def require(self, dialect: WireDialect) -> None:
        if dialect.name not in self.dialects:
            message = (
                f"Upstream `{self.name}` does not serve /v1/{dialect.endpoint}. A `litellm` upstream can translate."
            )
            raise ProxyError(400, "unsupported_endpoint", message)

    async def respond(self, request: Request, dialect: WireDialect, body: Json) -> Events:
        self.require(dialect)
        raw = (
            request.raw if body is request.body and request.raw else await compute(request.size, json_body.encode, body)
        )
        headers = {**request.headers, "content-type": "application/json"}
        async with self.open("POST", dialect.endpoint, request.query, headers, raw) as (head, content):
            if (
                head.status == 200
                and body.get("stream")
                and b"json" not in dict(head.headers).get(b"content-type", b"")
            ):
                head.streamed = True  # some servers label their events text/plain
            if head.streamed:
                yield head
                parser, is_empty = FrameParser(), True
                async for chunk in content.iter_any():
                    if frames := parser.feed(chunk):
                        is_empty = is_empty and not any(frame.data for frame in frames)
                        yield frames
                frames = parser.end()
                if is_empty and not any(frame.data for frame in frames):
                    raise self._bad_response("a stream with no events")
                if frames:
                    yield frames
            else:
                whole = await read_limited(content)
                data = json_body.parse_object(whole)
                if data is None and head.status == 200:
                    raise self._bad_response("a body that is not a JSON object")
                yield head
                yield [Frame(whole, data)]

    @asynccontextmanager
    async def open(
        self,
        method: str,
        path: str,
        query: str,
        headers: Mapping[str, str],
        body: bytes | AsyncIterable[bytes] | None,
        with_held_key: bool = True,
    ) -> AsyncIterator[tuple[Head, aiohttp.StreamReader]]:
        """Leaving the block before the body's end closes the connection, which stops the generation."""
        if self._session is None:
            connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=30)
            self._session = aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())
        query = "&".join(filter(None, (self._query, query)))
        try:
            async with self._session.request(
                method,
                URL(self._base + path + (f"?{query}" if query else ""), encoded=True),
                headers=self._with_own_headers(headers, path) if with_held_key else headers,
                data=body,
                timeout=self._timeout,
                proxy=self._proxy,
                allow_redirects=False,
                max_field_size=65536,
            ) as response:
                passed = [(key.lower(), value) for key, value in response.raw_headers if key.lower() not in _HOP_BY_HOP]
                streamed = response.status == 200 and response.content_type == "text/event-stream"
                yield Head(response.status, passed, streamed), response.content
        except TimeoutError:
            raise ProxyError(504, "upstream_timeout", f"Upstream `{self.name}` did not answer in time.") from None
        except aiohttp.ClientConnectorError as error:
            raise ProxyError(502, "upstream_unreachable", f"Upstream `{self.name}`: {error}") from None
        except aiohttp.ClientError as error:
            message = f"The connection to upstream `{self.name}` failed ({type(error).__name__})."
            raise ProxyError(502, "upstream_connection_failed", message) from None

    def _with_own_headers(self, headers: Mapping[str, str], path: str) -> Mapping[str, str]:
        if self._api_key:
            headers = {key: value for key, value in headers.items() if key not in KEY_HEADERS}
            if self.kind == "anthropic" and path != "chat/completions":
                headers["x-api-key"] = self._api_key
            else:
                headers["authorization"] = f"Bearer {self._api_key}"
        defaults = {"anthropic-version": "2023-06-01"} if self.kind == "anthropic" else {}
        return {**defaults, **headers, **self._headers}

    def _bad_response(self, what: str) -> ProxyError:
        return ProxyError(502, "bad_upstream_response", f"Upstream `{self.name}` answered 200 with {what}.")


async def read_limited(content: aiohttp.StreamReader) -> bytes:
    chunks, size = [], 0
    async for chunk in content.iter_any():
        size += len(chunk)
        if size > LONGEST_FRAME:
            raise ProxyError(502, "bad_upstream_response", f"The upstream's response is over {LONGEST_FRAME >> 20} MB.")
        chunks.append(chunk)
    return b"".join(chunks)
