"""A model in this process, served as Chat Completions. torch is imported only on the engine's thread."""

import asyncio
import threading
from typing import TYPE_CHECKING

from gistline.adapters import sse
from gistline.adapters.dialects.base import WireDialect
from gistline.adapters.local.chat_request import read_chat_request
from gistline.adapters.local.chat_response import ChatResponse, Piece
from gistline.adapters.local.engine import Engine
from gistline.policies.conversation import Json
from gistline.policies.upstream import Events, Head, Request

if TYPE_CHECKING:
    from gistline.adapters.local.generation import Generator
    from gistline.adapters.local.model import LoadedModel

_UNARY_HEADERS = [(b"content-type", b"application/json")]


class LocalUpstream:
    def __init__(self, name: str, engine: Engine) -> None:
        self.name, self.engine = name, engine
        self._generator: Generator | None = None
        engine.on_out_of_memory = self._drop_caches

    async def close(self) -> None:
        """The engine may serve as a scorer too, so whoever made it closes it."""

    async def respond(self, request: Request, dialect: WireDialect, body: Json) -> Events:
        chat = read_chat_request(body)
        response = ChatResponse(chat, chat.model or self.engine.options.model)
        loop = asyncio.get_running_loop()
        pieces: asyncio.Queue[Piece | None] = asyncio.Queue()  # unbounded: the engine never waits for a client

        def generate(model: "LoadedModel", abandoned: threading.Event) -> Json:
            from gistline.adapters.local.generation import Generator

            def emit(piece: Piece) -> None:
                loop.call_soon_threadsafe(pieces.put_nowait, piece)

            self._generator = self._generator or Generator(model, self.engine.options.kv_cache_megabytes)
            return self._generator.generate(chat, request.memory.credential, emit, abandoned)

        job = asyncio.create_task(self.engine.run(generate))
        job.add_done_callback(lambda _: pieces.put_nowait(None))
        try:
            started = False
            while piece := await pieces.get():
                if not chat.stream:
                    response.add(piece)
                    continue
                if not started:  # only now, so that an earlier failure is an HTTP error
                    started = True
                    yield Head(200, list(sse.STREAM_HEADERS), streamed=True)
                yield [response.chunk(piece)]
            usage = job.result()
        finally:
            job.cancel()
        if chat.stream:
            yield response.ending(usage)
        else:
            yield Head(200, list(_UNARY_HEADERS), streamed=False)
            yield [sse.whole(response.whole(usage))]

    def _drop_caches(self) -> None:
        if self._generator:
            self._generator.caches.clear()
