"""A provider for all three dialects. It answers with the turn that the request's `dictated` field holds."""

import asyncio
import json
import sys
from functools import lru_cache

import msgspec
import uvloop
from aiohttp import web

from gistline.policies.argument_stripper import with_member
from gistline.policies.rehearsal import STAND_IN
from tests.support.wire import Say, wire_for


class Asked(msgspec.Struct):
    stream: bool = False
    dictated: str = '{"text": "The river reaches the old town at last."}'
    tools: list[dict] = []


class FiveCharactersAChunk:
    """In place of the test provider's random cuts."""

    def choice(self, options):
        return 5 if 5 in options else options[0]

    def random(self):
        return 0.5


def takes_conclusion(tool):
    return "conclusion" in (tool.get("parameters") or tool.get("input_schema") or {}).get("properties", {})


@lru_cache(maxsize=64)
def reply(path, stream, dictated, concluding):
    turn, calls, conclusion = json.loads(dictated), [], STAND_IN
    for name, arguments in turn.get("calls", ()):
        if name in concluding:
            arguments, conclusion = with_member(arguments, "conclusion", conclusion), ""
        calls.append((name, arguments))
    wire, given = wire_for(path), (Say(turn["text"], calls), {"model": "bench", "messages": []}, FiveCharactersAChunk())
    if stream:
        return [event + b"\n\n" for event in wire.stream(*given).split(b"\n\n")[:-1]], turn.get("pause")
    return json.dumps(wire.whole(*given)).encode(), None


async def answer(request):
    asked = msgspec.json.decode(await request.read() or b"{}", type=Asked)
    tools = [tool.get("function", tool) for tool in asked.tools]
    concluding = tuple(tool["name"] for tool in tools if takes_conclusion(tool))
    content, pause = reply(request.path, asked.stream, asked.dictated, concluding)
    if not asked.stream:
        return web.Response(body=content, content_type="application/json")
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    for event in content:
        await response.write(event)
        if pause:
            await asyncio.sleep(pause)
    return response


if __name__ == "__main__":
    app = web.Application(client_max_size=2**27)
    app.router.add_route("*", "/{path:.*}", answer)
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), backlog=2048, loop=uvloop.new_event_loop())
