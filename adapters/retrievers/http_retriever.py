"""Any search server that answers in JSON."""

import asyncio
import hashlib
import math
from collections.abc import Mapping
from typing import Any
from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from gistline.adapters import json_body
from gistline.adapters.http import read_limited
from gistline.adapters.retrievers.options import PLACEHOLDER, HttpCorpus
from gistline.adapters.retrievers.query_forms import boosted, keywords
from gistline.policies.retrieval import Passage
from gistline.policies.upstream import ProxyError

_TOO_LONG = " If long queries are the cause, send `{weighted}` or `{keywords}`."
_HINTS = {400: _TOO_LONG, 413: _TOO_LONG, 414: _TOO_LONG, 401: " Check `headers`.", 403: " Check `headers`."}


class HttpRetriever:
    def __init__(self, name: str, options: HttpCorpus) -> None:
        self._name, self._options = name, options
        url = URL(options.url)
        self._proxy = None if proxy_bypass(url.host or "") else getproxies().get(url.scheme)
        self._session: aiohttp.ClientSession | None = None

    def start(self) -> None:
        """Connections are opened when they are needed."""

    async def close(self) -> None:
        if self._session:
            await self._session.close()
            self._session = None

    async def identity(self) -> str:
        """A change in the server's documents cannot be seen from here."""
        return hashlib.sha256(self._options.model_dump_json(exclude={"timeout"}).encode()).hexdigest()[:16]

    async def search(self, query: str, original: str, top_k: int) -> list[Passage]:
        raw = await self._fetch(await asyncio.to_thread(_placeholder_values, query, original, top_k))
        return await asyncio.to_thread(self._passages, raw, top_k)

    async def _fetch(self, values: Mapping[str, str]) -> bytes:
        """No error repeats the URL or the response, since either may hold a key."""
        options = self._options
        if self._session is None:
            self._session = aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar())
        params = {key: str(value).lower() if type(value) is bool else value for key, value in options.params.items()}
        try:
            async with self._session.request(
                options.method or ("GET" if options.body is None else "POST"),
                options.url,
                params=_fill(params, values),
                json=_fill(options.body, values),
                headers=options.headers,
                timeout=aiohttp.ClientTimeout(total=options.timeout),
                proxy=self._proxy,
                allow_redirects=False,
            ) as response:
                if not 200 <= response.status < 300:
                    raise self._garbled(f"with status {response.status}.{_HINTS.get(response.status, '')}")
                return await read_limited(response.content)
        except TimeoutError:
            message = f"Corpus `{self._name}` did not answer within {options.timeout:g} seconds."
            raise ProxyError(504, "retriever_timeout", message) from None
        except aiohttp.ClientError as error:
            cause = error if isinstance(error, aiohttp.ClientConnectorError) else type(error).__name__
            message = f"The connection to corpus `{self._name}` failed: {cause}"
            raise ProxyError(502, "retriever_unreachable", message) from None

    def _passages(self, raw: bytes, top_k: int) -> list[Passage]:
        # Wrapped, because the response may be a bare list.
        wrapped = json_body.parse_object(b'{"response":%b}' % raw)
        if wrapped is None:
            raise self._garbled("with a body that is not JSON.")
        hits = _follow(wrapped["response"], self._options.hits)
        if type(hits) is not list:
            raise self._garbled(f"with no list at `{self._options.hits}`. Check `hits`.")
        passages: dict[str, Passage] = {}
        for rank, hit in enumerate(hits, 1):
            passage = self._passage(hit, rank)
            passages.setdefault(passage.id, passage)
        if passages and not any(passage.text for passage in passages.values()):
            raise self._garbled(f"with no text at `{self._options.text}` in any hit. Check `text`.")
        ranked = list(passages.values())
        if ranked and ranked[0].score < ranked[-1].score:  # fusion and a TREC run would turn the order around
            raise self._garbled("with scores that rise down the list, as distances do. Leave out `score`.")
        return ranked[:top_k]

    def _passage(self, hit: object, rank: int) -> Passage:
        options = self._options
        passage_id = _follow(hit, options.id)
        if type(passage_id) not in (str, int):
            raise self._garbled(f"with no id at `{options.id}` in hit {rank}. Check `id`.")
        score = 1 / rank if options.score is None else _follow(hit, options.score)
        if type(score) not in (int, float) or not math.isfinite(score):
            raise self._garbled(f"with no number at `{options.score}` in hit {rank}. Check `score`.")
        fields = [_follow(hit, path) for path in (options.title, options.text) if path is not None]
        parts = [part for field in fields for part in (field if type(field) is list else [field])]
        return Passage(str(passage_id), float(score), "\n".join(filter(json_body.as_text, parts)))

    def _garbled(self, how: str) -> ProxyError:
        return ProxyError(502, "bad_retriever_response", f"Corpus `{self._name}` answered {how}")


def _placeholder_values(query: str, original: str, top_k: int) -> dict[str, str]:
    return {"query": query, "keywords": keywords(query, original), "weighted": boosted(query), "top_k": str(top_k)}


def _fill(template: Any, values: Mapping[str, str]) -> Any:
    """One pass over parsed values: a query can add no structure, and its own braces stay as they are."""
    if isinstance(template, dict):
        return {key: _fill(value, values) for key, value in template.items()}
    if isinstance(template, list):
        return [_fill(value, values) for value in template]
    if template == "{top_k}":
        return int(values["top_k"])
    return PLACEHOLDER.sub(lambda found: values[found[1]], template) if isinstance(template, str) else template


def _follow(value: Any, path: str) -> Any:
    """None if the path leads nowhere. A number picks from a list, and a key may hold dots itself."""
    while path:
        if type(value) is dict and path in value:
            return value[path]
        step, _, path = path.partition(".")
        if type(value) is list and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        else:
            value = json_body.as_object(value).get(step)
    return value
