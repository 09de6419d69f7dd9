"""A provider that answers at once, with the recorded turn that the request carries in its `user` field."""

import json
import sys

from aiohttp import web

from gistline.policies.argument_stripper import with_member
from gistline.policies.rehearsal import STAND_IN

USAGE = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
ENVELOPE = {"id": "chatcmpl-1", "created": 1, "model": "bench"}


def event(delta, finish=None):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return f"data: {json.dumps({**ENVELOPE, 'object': 'chat.completion.chunk', 'choices': [choice]})}\n\n".encode()


def with_conclusion(turn, body):
    asked = {
        t["function"]["name"]
        for t in body.get("tools", [])
        if "conclusion" in t["function"].get("parameters", {}).get("properties", {})
    }
    calls, conclusion = [], STAND_IN
    for call in turn.get("tool_calls") or []:
        if call["function"]["name"] in asked:
            arguments = with_member(call["function"]["arguments"], "conclusion", conclusion)
            call, conclusion = {**call, "function": {**call["function"], "arguments": arguments}}, ""
        calls.append(call)
    return {**turn, "tool_calls": calls} if calls else turn


async def complete(request):
    body = await request.json()
    if body.get("stream"):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for _ in range(200):
            await response.write(event({"content": " word"}))
        await response.write(event({}, "stop") + b"data: [DONE]\n\n")
        return response
    turn = with_conclusion(json.loads(body["user"]), body) if "user" in body else {"role": "assistant", "content": "Hi"}
    choice = {"index": 0, "message": turn, "finish_reason": "tool_calls" if "tool_calls" in turn else "stop"}
    return web.json_response({**ENVELOPE, "object": "chat.completion", "choices": [choice], "usage": USAGE})


if __name__ == "__main__":
    app = web.Application(client_max_size=2**27)
    app.router.add_post("/v1/chat/completions", complete)
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), print=None, access_log=None)
