"""Agents in all dialects, unary and streamed, at a steady rate: memory over time, errors and audit lines."""

import asyncio
import json
import time
from itertools import cycle, product

import aiohttp
import uvloop

from benchmarks.speed import loads, servers
from benchmarks.speed.client import connect, send
from gistline.proxy.terminal import print_table

AGENTS, TURNS = 20, 8
POLICIES = ["concise", "auto", "qrae"]


async def soak(server, minutes):
    """Each agent sends one request a second."""
    kinds, end = cycle(product(POLICIES, loads.ENDPOINTS, (0, 50))), time.monotonic() + 60 * minutes
    request_ids, errors, rows = [], [], []

    async def agent(delay):
        await asyncio.sleep(delay)
        for policy, dialect, chunks in kinds:
            for body in loads.search_run(TURNS, dialect=dialect, chunks=chunks):
                if time.monotonic() > end:
                    return
                try:
                    timing = await send(session, body, f"/routes/{policy}/v1/{loads.ENDPOINTS[dialect]}")
                    request_ids.append(timing.request_id)
                except (AssertionError, aiohttp.ClientError, TimeoutError) as error:
                    errors.append(error)
                await asyncio.sleep(1)

    async with connect(server) as session:
        agents = asyncio.gather(*(agent(number / AGENTS) for number in range(AGENTS)))
        for minute in range(1, minutes + 1):
            await asyncio.sleep(60)
            rows.append([minute, len(request_ids), len(errors), round(server.megabytes()), server.process.num_fds()])
        await agents
    return request_ids, rows


def run(upstream, options):
    with servers.gistline(upstream, POLICIES) as server:
        request_ids, rows = uvloop.run(soak(server, options.minutes))
        server.cpu_seconds_once_idle()
        audited = [json.loads(line)["request_id"] for line in server.audit_lines()]
    print_table(["Minute", "Requests", "Errors", "MB", "Open files"], rows, "Soak")
    print(f"{len(request_ids):,} replies, {len(audited):,} audit lines; same ids: {set(request_ids) == set(audited)}\n")
