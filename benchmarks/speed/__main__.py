"""What the proxy costs in CPU, latency and memory, against a mock upstream. Needs Linux and redis-server."""

import argparse
from pathlib import Path

from benchmarks.speed import grid, open_streams, servers, side_by_side, soak, stalls

PARTS = {"side-by-side": side_by_side, "grid": grid, "stalls": stalls, "open-streams": open_streams, "soak": soak}

parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
parser.add_argument("traces", nargs="*", type=Path, help="recorded agent runs, as for `gistline replay`")
parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
parser.add_argument("--litellm", help="the path of its command")
parser.add_argument("--headroom", action="store_true", help="from .venv-peers")
parser.add_argument("--runs", type=int, default=100, help="recorded runs to sample")
parser.add_argument("--minutes", type=int, default=10, help="of the soak")
options = parser.parse_args()
open_streams.allow_many_connections()
with servers.module("upstream") as upstream:
    for part in options.only:
        PARTS[part].run(upstream, options)
