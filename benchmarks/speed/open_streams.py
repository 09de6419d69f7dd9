"""1,000 filtered streams that are all open at once, in three waves."""

import asyncio
import json
import resource

import uvloop

from benchmarks.speed import loads, servers
from benchmarks.speed.client import connect, send
from gistline.proxy.terminal import print_table

STREAMS, WAVES = 1000, 3


async def wave(server, bodies):
    async with connect(server) as session:
        replies = asyncio.gather(*(send(session, body) for body in bodies), return_exceptions=True)
        await asyncio.sleep(4)
        megabytes = server.megabytes()
        timings = [reply for reply in await replies if not isinstance(reply, Exception)]
    at_once = sum(timing.first_token < 4000 < timing.whole for timing in timings)
    return at_once, STREAMS - len(timings), round(megabytes)


def slow_stream():
    body = json.loads(next(loads.search_run(1, chunks=1)))
    return json.dumps(body | {"dictated": loads.dictate(loads.words(12), pause=0.5)}).encode()


def allow_many_connections():
    """Before the upstream starts, which inherits the limit."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def run(upstream, options):
    rows = []
    with servers.gistline(upstream) as server:
        server.cpu_seconds_once_idle()
        idle = server.megabytes()
        for number in range(1, WAVES + 1):
            figures = uvloop.run(wave(server, [slow_stream() for _ in range(STREAMS)]))
            server.cpu_seconds_once_idle()
            rows.append([number, *figures, len(server.audit_lines())])
    print_table(
        ["Wave", "Open at once", "Errors", "MB", "Audit lines so far"], rows, f"Open streams; idle {idle:.0f} MB"
    )
