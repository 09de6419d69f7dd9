"""Time of one rewrite against an upstream with a fixed latency, with a round's samples at once and in series.

python -m benchmarks.rewrite_latency CORPUS.jsonl
"""

import asyncio
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from aiohttp import web

from gistline.proxy.terminal import print_table
from tests.support.agents import passage
from tests.support.servers import Provider, ProxyProcess

LATENCY = 1.0


async def slow(request):
    await asyncio.sleep(LATENCY)
    return web.json_response({"choices": [{"message": {"content": passage(0, 8)}, "finish_reason": "stop"}]})


def seconds(proxy, route, query):
    started = time.perf_counter()
    proxy.http.post(f"/routes/{route}/v1/query/rewrite", json={"query": query}).raise_for_status()
    return time.perf_counter() - started


if __name__ == "__main__":
    provider = Provider()
    provider.model = slow
    ways = {"in-series": {"parallel": False}, "default": {}, "stop-early": {"stop_early": True}}
    routes = [
        {"name": name, "upstream": "slow", "model": "m", "policy": {"type": "thinkqe", "corpus": "set", **options}}
        for name, options in ways.items()
    ]
    corpora = {"set": str(Path(sys.argv[1]).absolute())}
    with TemporaryDirectory() as folder:
        config = {"upstreams": {"slow": {"base_url": provider.url}}, "corpora": corpora, "routes": routes}
        proxy = ProxyProcess(Path(folder), config)
        try:
            seconds(proxy, "default", "warm up")
            times = {way: median(seconds(proxy, way, f"cell growth {way} {n}") for n in range(3)) for way in ways}
            times["repeated"] = seconds(proxy, "default", "warm up")
        finally:
            proxy.close()
    rows = [[way, f"{taken:.3f}", f"{taken / times['in-series']:.3f}"] for way, taken in times.items()]
    print_table(["Way", "Seconds", "Share"], rows)
