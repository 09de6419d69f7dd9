"""gistline, with ConCise, state and audit on, beside a bare relay, the LiteLLM proxy only relaying, and Headroom."""

from benchmarks.speed import loads, servers
from benchmarks.speed.client import measure, percentile
from gistline.proxy.terminal import print_table

CLIENTS = 16


def main_loads(options):
    """Each load's runs for one client, and other runs for many."""
    chosen = {"1 KB request": [[loads.small()]] * 600}
    if options.traces:
        chosen["Recorded agent turn"] = loads.recorded_runs(options.traces, options.runs)
    chosen["200 chunks at once"] = [[loads.small(200)]] * 32
    chosen["200 chunks, 2 ms apart"] = [[loads.small(200, pause=0.002)]] * 32
    return {name: (runs[::2], runs[1::2]) for name, runs in chosen.items()}


def added(measured, direct, field):
    """Each request's time, less that of the same request sent straight to the upstream."""
    pairs = zip(measured.timings, direct.timings, strict=True)
    return [getattr(through, field) - getattr(straight, field) for through, straight in pairs]


def run(upstream, options):
    proxies = {"Bare relay": servers.relay(upstream), "gistline": servers.gistline(upstream)}
    if options.litellm:
        proxies["LiteLLM"] = servers.litellm(upstream, options.litellm)
    if options.headroom:
        proxies["Headroom"] = servers.headroom(upstream)
    chosen, warm_up = main_loads(options), [[loads.small()] * 20, [loads.small(200)] * 2, list(loads.search_run(4))]
    measure(upstream, warm_up)
    direct = {load: measure(upstream, alone) for load, (alone, _) in chosen.items()}
    rows, starts = {load: [] for load in chosen}, []
    for name, proxy in proxies.items():
        with proxy as server:
            measure(server, warm_up)
            starts.append([name, f"{server.start_seconds:.2f}", round(server.megabytes())])
            for load, (alone, together) in chosen.items():
                one, many = measure(server, alone), measure(server, together, clients=CLIENTS)
                whole, first = added(one, direct[load], "whole"), added(one, direct[load], "first_token")
                figures = one.cpu_ms, percentile(whole, 0.5), percentile(whole, 0.99), percentile(first, 0.5)
                rows[load].append([name, *(f"{ms:.2f}" for ms in (*figures, many.cpu_ms)), round(many.per_second)])
            if name == "gistline":
                folded = sum(line.count(b'"folded"') for line in server.audit_lines())
    headers = ["", "CPU-ms", "Added ms, median", "p99", "To first token", f"CPU-ms, {CLIENTS} clients", "Per second"]
    for load, (alone, _) in chosen.items():
        sizes = [len(body) for bodies in alone for body in bodies]
        print_table(headers, rows[load], f"{load}: {len(sizes)} requests, mean {sum(sizes) / len(sizes) / 1000:.0f} KB")
    print_table(["", "Start, s", "Idle, MB"], starts)
    print(f"gistline sent {folded:,} folded results.\n")
