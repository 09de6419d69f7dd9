"""CPU per request for each endpoint, dialect, policy and store, and as requests and conversations grow."""

from contextlib import contextmanager
from itertools import islice, product

from benchmarks.speed import loads, servers
from benchmarks.speed.client import measure
from gistline.adapters.json_body import encode
from gistline.proxy.terminal import print_table
from tests.support.redis_server import RedisServer

SIZES = {"1 KB": 10**3, "10 KB": 10**4, "100 KB": 10**5, "500 KB": 5 * 10**5, "5 MB": 5 * 10**6}
TURNS = {1: 1, 3: 3, 30: 9, 300: 9}
"""A turn, and how many turns around it are averaged."""
AGENT_ROUTES = [name for name in servers.ROUTES if name != "thinkqe"]


@contextmanager
def on_redis(upstream):
    with servers.temporary_folder() as folder:
        redis = RedisServer(folder)
        try:
            with servers.gistline(upstream, servers.ROUTES, redis.url) as server:
                yield server
        finally:
            redis.stop()


def cpu(server, base, runs, endpoint="chat/completions"):
    return measure(server, runs, f"{base}/{endpoint}").cpu_ms


def by_dialect(server, base):
    for (dialect, endpoint), chunks in product(loads.ENDPOINTS.items(), (0, 200)):
        runs = [loads.search_run(5, dialect=dialect, chunks=chunks) for _ in range(4)]
        cpu(server, base, runs[:1], endpoint)  # to warm up
        yield cpu(server, base, runs[1:], endpoint)


def by_size(server, base):
    for size in SIZES.values():
        yield cpu(server, base, [loads.search_run(1, size) for _ in range(max(2, min(20, 10**6 // size)))])


def by_turn(server, base):
    bodies, sent = loads.search_run(max(TURNS) + 5), 0
    for turn, window in TURNS.items():
        if earlier := turn - 1 - window // 2 - sent:
            cpu(server, base, [islice(bodies, earlier)])
        yield cpu(server, base, [islice(bodies, window)])
        sent += earlier + window


def other_endpoints(server):
    asked = {"query": "river town painter", "model": "bench"}
    bodies = {
        "/v1/preview": list(loads.search_run(5)) * 6,
        "/v1/query/rewrite": [encode(asked)] * 30,
        "/v1/embeddings": [loads.small()] * 30,
        **{path: [None] * 30 for path in ("/v1/models", "/healthz", "/readyz", "/metrics")},
    }
    for path, run in bodies.items():
        prefix = "/routes/thinkqe" * path.endswith("rewrite")
        yield [path, f"{measure(server, [run], prefix + path).cpu_ms:.2f}"]


def run(upstream, options):
    with (
        servers.relay(upstream) as relay,
        servers.gistline(upstream, servers.ROUTES) as sqlite,
        on_redis(upstream) as redis,
    ):

        def table(title, columns, figures, on_sqlite, also_on_redis):
            subjects = [("Bare relay", relay, "/v1")]
            subjects += [(name, sqlite, f"/routes/{name}/v1") for name in on_sqlite]
            subjects += [(f"{name}, Redis", redis, f"/routes/{name}/v1") for name in also_on_redis]
            rows = [[name, *(f"{ms:.1f}" for ms in figures(server, base))] for name, server, base in subjects]
            print_table(["CPU-ms", *columns], rows, title)

        columns = [name + kind for name, kind in product(loads.ENDPOINTS, ("", ", streamed"))]
        table(
            "Turns 1 to 5 of a search agent", columns, by_dialect, servers.ROUTES, AGENT_ROUTES[:1] + AGENT_ROUTES[2:]
        )
        table("One new search result", SIZES, by_size, AGENT_ROUTES, ())
        table("By turn, with 3.5 KB results", map(str, TURNS), by_turn, AGENT_ROUTES, ["concise"])
        print_table(["Endpoint", "CPU-ms"], list(other_endpoints(sqlite)))
