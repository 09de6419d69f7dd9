"""Sends requests and times them."""

import asyncio
import io
import time
from dataclasses import dataclass
from itertools import pairwise

import aiohttp
import uvloop

from benchmarks.speed.servers import KEY

CHAT = "/v1/chat/completions"
_ENDINGS = b"[DONE]", b"response.completed", b"message_stop"


@dataclass
class Timing:
    """In milliseconds."""

    first_token: float
    whole: float
    longest_silence: float
    request_id: str


@dataclass
class Measurement:
    timings: list[Timing]
    cpu_ms: float
    per_second: float


def connect(server):
    headers = {"authorization": f"Bearer {KEY}", "content-type": "application/json"}
    return aiohttp.ClientSession(server.origin, headers=headers, connector=aiohttp.TCPConnector(limit=0))


async def send(session, body, path=CHAT):
    """Raises unless the reply is a whole one."""
    times, chunks = [time.perf_counter()], []
    data = io.BytesIO(body) if body and len(body) > 2**20 else body  # sent in pieces, so that this loop keeps time
    async with session.request("POST" if body else "GET", path, data=data) as response:
        async for chunk in response.content.iter_any():
            times.append(time.perf_counter())
            chunks.append(chunk)
    content = b"".join(chunks)
    assert response.status == 200, content[-500:]
    if response.content_type == "text/event-stream":
        assert b" last" in content and any(ending in content for ending in _ENDINGS), content[-500:]
    times = [(moment - times[0]) * 1000 for moment in times]
    first_token = next((moment for moment, chunk in zip(times[1:], chunks, strict=True) if b" word" in chunk), times[1])
    silence = max(later - earlier for earlier, later in pairwise(times))
    return Timing(first_token, times[-1], silence, response.headers.get("x-gistline-request-id", ""))


def measure(server, runs, path=CHAT, clients=1):
    """Each client sends its next request as soon as it has the reply."""
    waiting, timings = iter([list(run) for run in runs]), []

    async def work(session):
        for run in waiting:
            for body in run:
                timings.append(await send(session, body, path))

    async def work_all():
        async with connect(server) as session:
            started = time.perf_counter()
            await asyncio.gather(*(work(session) for _ in range(clients)))
            return time.perf_counter() - started

    before = server.cpu_seconds_once_idle()
    seconds = uvloop.run(work_all())
    return Measurement(timings, (server.cpu_seconds_once_idle() - before) * 1000 / len(timings), len(timings) / seconds)


def percentile(values, share):
    ordered = sorted(values)
    return ordered[min(len(ordered) - 1, int(share * len(ordered)))]
