"""How long other callers wait while a 20 MB request is served and audited."""

import asyncio
import base64
import random

import uvloop

from benchmarks.speed import loads, servers
from benchmarks.speed.client import connect, send
from gistline.adapters.json_body import encode
from gistline.proxy.terminal import print_table

SIZE = 20 * 10**6
POLICIES = ["concise", "auto", "qrae"]


def one_image():
    url = f"data:image/png;base64,{base64.b64encode(random.randbytes(SIZE * 3 // 4)).decode()}"
    content = [{"type": "image_url", "image_url": {"url": url}}]
    return encode({"model": "bench", "messages": [{"role": "user", "content": content}]})


def huge_requests():
    yield "One search result", next(loads.search_run(1, SIZE))
    yield "One image", one_image()
    yield "2,000 results", next(loads.search_run(2000, SIZE // 2000, first=2000))


async def longest_waits(server, body):
    async def probe(*request):
        longest = 0
        while not audited.done():
            longest = max(longest, (await send(session, *request)).longest_silence)
            await asyncio.sleep(0.01)
        return longest

    async def until_audited():
        await asyncio.sleep(0.1)
        timing = await send(session, body)
        while not any(timing.request_id.encode() in line for line in server.audit_lines()):
            await asyncio.sleep(0.1)
        return timing.whole

    async with connect(server) as session:
        audited = asyncio.create_task(until_audited())
        return await asyncio.gather(probe(None, "/healthz"), probe(loads.small(20, pause=0.005)), audited)


def run(upstream, options):
    bodies, rows = list(huge_requests()), []
    for policy in POLICIES:
        with servers.gistline(upstream, [policy]) as server:
            uvloop.run(longest_waits(server, next(loads.search_run(1))))
            rows += [[policy, name, *map(round, uvloop.run(longest_waits(server, body)))] for name, body in bodies]
    headers = ["Policy", "20 MB as", "/healthz", "Another stream", "The request itself"]
    print_table(headers, rows, "Longest wait, ms", text_columns=2)
