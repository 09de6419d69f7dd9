"""Turns whatever generates text into an upstream that policies can wrap, and records each call for the audit."""

from collections.abc import Callable, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import Protocol

from gistline.adapters.dialects.base import WireDialect
from gistline.adapters.dialects.chat import CHAT
from gistline.adapters.dialects.registry import DIALECTS
from gistline.adapters.http import HttpUpstream
from gistline.adapters.json_body import as_object, as_text
from gistline.adapters.prices import is_listed_as_reasoning
from gistline.policies.conversation import Json
from gistline.policies.edits import Edits
from gistline.policies.upstream import Events, Head, ProxyError, Reply, Request, Sampling, Target, UpstreamCall, compute


class Backend(Protocol):
    name: str

    def respond(self, request: Request, dialect: WireDialect, body: Json) -> Events:
        """A head, then frames, for `body`: the request with its edits applied."""

    async def close(self) -> None: ...


def _is_error(data: Json) -> bool:
    return bool(data.get("error")) or data.get("object") == "error" or data.get("type") in ("error", "response.failed")


class Metered:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    async def send(self, request: Request) -> Events:
        dialect = request.dialect
        assert isinstance(dialect, WireDialect)
        call = UpstreamCall(request, await compute(request.size, request.wire_body))
        request.journal.calls.append(call)
        if request.preview:
            return
        if request.edits.clearing or request.edits.drop_thinking:
            request = replace(request, headers=dialect.headers_for(request.headers, request.edits))
        reader, ended, streamed, has_error = dialect.reader(), False, False, False
        try:
            async with aclosing(self._backend.respond(request, dialect, call.body)) as events:
                async for event in events:
                    if isinstance(event, Head):
                        call.status, streamed = event.status, event.streamed
                    elif isinstance(event, list) and call.status == 200:
                        for frame in event:
                            if frame.data:
                                reader.feed(frame.data)
                                has_error = has_error or _is_error(frame.data)
                            else:
                                ended = ended or b"[DONE]" in frame.raw
                    yield event
        finally:
            call.reply = reader.reply(ended)  # a cancelled call is billed too
        if call.status == 200 and not (reader.is_over or ended or has_error):
            # Relayed as it is, this would pass for a whole reply.
            what = "ended its stream before the reply was finished" if streamed else "answered 200 with no reply"
            raise ProxyError(502, "bad_upstream_response", f"Upstream `{self._backend.name}` {what}.")
        yield call.reply


class PromptModel:
    """Answers a policy's own prompts."""

    def __init__(
        self, backend: Backend, model: str | None, shares_client_key: bool, target: Callable[[str], Target]
    ) -> None:
        self.name, self._upstream, self._target_of = backend.name, Metered(backend), target
        self._model, self._shares_client_key = model, shares_client_key
        self._speaks: Sequence[str] = backend.dialects if isinstance(backend, HttpUpstream) else [CHAT.name]

    def can_think(self, request: Request) -> bool:
        target = self._target_of(self._model or request.body["model"])
        return is_listed_as_reasoning(target.model) if target.profile.reasons is None else target.profile.reasons

    def input_price(self, request: Request) -> float:
        price = self._target_of(self._model or request.body["model"]).price
        return price.input if price else 0

    async def complete(self, request: Request, prompt: str, sampling: Sampling) -> Reply:
        # A client that chose another dialect than Chat shows that its upstream and key work with it.
        is_like_client = (
            self._shares_client_key and request.dialect is not CHAT and request.dialect.name in self._speaks
        )
        dialect = DIALECTS[request.dialect.name if is_like_client else self._speaks[0]]
        target = self._target_of(model := self._model or request.body["model"])
        body = dialect.prompt_body(model, prompt, replace(sampling, limit_field=target.profile.output_limit_field))
        own = replace(request, dialect=dialect, body=body, conversation=dialect.read(body), raw=None, edits=Edits())
        own.target = target
        own.auxiliary = True
        if not self._shares_client_key:
            own.headers, own.query = {}, ""
        events = [event async for event in self._upstream.send(own)]
        if request.preview:
            return Reply()
        head, *frames, reply = events
        assert isinstance(head, Head) and isinstance(reply, Reply)
        if head.status != 200:
            data = next((frame.data for batch in frames if isinstance(batch, list) for frame in batch), None) or {}
            detail = as_text(as_object(data.get("error")).get("message"))
            raise ProxyError(head.status, "upstream_error", f"Upstream `{self.name}` answered {head.status}. {detail}")
        return reply
