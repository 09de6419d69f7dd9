"""A plain function-calling search agent. It knows nothing of the proxy but its address."""

import asyncio
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import aiohttp

from gistline.adapters.bm25 import SmallIndex
from gistline.adapters.json_body import as_object, as_objects, as_text, parse_object, without_none
from gistline.adapters.questions import Question
from gistline.policies.conversation import Json
from gistline.policies.upstream import ProxyError

_SYSTEM = "Answer the question by searching the encyclopaedia. Search for one fact at a time, and answer briefly."
_LAST_CALL = "Using the search results above, answer in a few words: {}"
_BUSY, _WAITS, _LONGEST_WAIT = (429, 529), (1, 2, 4, 8), 60
_SEARCH = {
    "name": "search",
    "description": "Search the encyclopaedia.",
    "parameters": {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]},
}


class Library:
    """All the paragraphs of a question file."""

    def __init__(self, questions: Iterable[Question]) -> None:
        self._texts = list(dict.fromkeys(str(found) for question in questions for found in question.paragraphs))
        self._index = SmallIndex(self._texts)

    def search(self, query: str, hits: int, seen: set[int]) -> str:
        """Small models repeat their queries, so each search gives paragraphs that the run has not had yet."""
        scores = self._index.scores(query)
        matching = {at for at, score in enumerate(scores) if score > 0} - seen
        best = sorted(matching, key=lambda at: (-scores[at], at))[:hits]
        seen.update(best)
        return "\n\n".join(f"[{number}] {self._texts[at]}" for number, at in enumerate(best, 1)) or "No results."


@dataclass(slots=True)
class Run:
    messages: list[Json]
    answer: str = ""
    seconds: float = 0
    request_ids: list[str] = field(default_factory=list)


@dataclass(slots=True)
class Agent:
    client: aiohttp.ClientSession
    route: str
    headers: Mapping[str, str]
    request: Json
    """The model, and any other fields to send."""
    library: Library
    hits: int
    min_searches: int
    max_searches: int

    async def answer(self, question: str, hints: Sequence[str] = ()) -> Run:
        """Small models neither search nor stop by themselves, so the first searches can be forced."""
        run = Run([{"role": "system", "content": _SYSTEM}, {"role": "user", "content": question}])
        started, seen = time.monotonic(), set[int]()
        tools = [{"type": "function", "function": _SEARCH}]
        for searches in range(self.max_searches):
            if 0 < searches <= len(hints):
                run.messages.append({"role": "user", "content": hints[searches - 1]})
            message = await self._ask(
                run, tools=tools, tool_choice="required" if searches < self.min_searches else "auto"
            )
            calls = as_objects(message.get("tool_calls"))
            functions = [as_object(call.get("function")) for call in calls]
            arguments = [parse_object(as_text(function.get("arguments")).encode()) or {} for function in functions]
            if not calls or not all("query" in given for given in arguments):
                break
            run.messages.append(without_none(**message))
            for call, given in zip(calls, arguments, strict=True):
                found = self.library.search(str(given["query"]), self.hits, seen)
                run.messages.append({"role": "tool", "tool_call_id": call.get("id", ""), "content": found})
        if message.get("tool_calls"):
            run.messages.append({"role": "user", "content": _LAST_CALL.format(question)})
            # A small model that is still shown the tools writes one more call, whatever `tool_choice` says.
            message = await self._ask(run, **({} if self.min_searches else {"tools": tools, "tool_choice": "none"}))
        run.answer, run.seconds = as_text(message.get("content")).strip(), time.monotonic() - started
        return run

    async def _ask(self, run: Run, **fields: object) -> Json:
        body = {**self.request, "messages": run.messages, **fields}
        path = f"/routes/{self.route}/v1/chat/completions"
        for wait in (*_WAITS, None):
            async with self.client.post(path, json=body, headers=self.headers) as response:
                raw = await response.read()
            if response.status not in _BUSY or wait is None:
                break
            asked = response.headers.get("retry-after", "")
            await asyncio.sleep(min(int(asked), _LONGEST_WAIT) if asked.isdecimal() else wait)
        data = parse_object(raw) or {}
        if response.status != 200 or not (choices := as_objects(data.get("choices"))):
            cause = as_text(as_object(data.get("error")).get("message")) or raw[:300].decode(errors="replace")
            raise ProxyError(response.status, "agent_failed", f"Route `{self.route}` gave {response.status}: {cause}")
        run.request_ids.append(response.headers["x-gistline-request-id"])
        return as_object(choices[0].get("message"))
