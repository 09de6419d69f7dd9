"""The simulated bill of recorded runs under default settings, for many prices and cache models.

    python -m benchmarks.bill TRACES.jsonl... --conclusions FILE [--only NAME] [--policy YAML]

Each row starts with a cold governor, and the files' runs are shuffled together on one route.
"""

import argparse
import asyncio
import random
from collections import defaultdict
from pathlib import Path

import yaml

from gistline.adapters.recordings import read_conclusions, read_recordings
from gistline.proxy.config import Config
from gistline.proxy.replay import Replay, Totals
from gistline.proxy.terminal import print_table

# Input, cache read, cache write and output, in US dollars per million tokens; the smallest cached prompt; the cache
# model; the field for marks. Models whose prices are in the same proportions share a row.
ROWS = {
    "reference": (2, 0.2, 2, 8, 0, "automatic", None),
    "reference from 1,024": (2, 0.2, 2, 8, 1024, "automatic", None),
    "gpt-6.1-sol": (2, 0.1, 2.5, 10, 1024, "breakpoints", "prompt_cache_breakpoint"),
    "gpt-6-luna": (0.1, 0.01, 0.125, 0.5, 1024, "breakpoints", "prompt_cache_breakpoint"),
    "gpt-5.6-terra": (2, 0.2, 2.5, 12, 1024, "breakpoints", "prompt_cache_breakpoint"),
    "gpt-5.5, 5.4-mini": (5, 0.5, 5, 30, 1024, "intervals", None),
    "gpt-4.1": (2, 0.5, 2, 8, 1024, "automatic", None),
    "gpt-4o": (2.5, 1.25, 2.5, 10, 1024, "automatic", None),
    "Fable 5.2": (8, 0.2, 10, 40, 512, "breakpoints", "cache_control"),
    "Opus, Sonnet 5.5": (2, 0.1, 2.5, 10, 512, "breakpoints", "cache_control"),
    "Haiku 5.5": (0.1, 0.01, 0.125, 0.5, 512, "breakpoints", "cache_control"),
    "Sonnet 4.6": (3, 0.3, 3.75, 15, 1024, "breakpoints", "cache_control"),
    "Gemini 3.1 Pro": (2, 0.2, 2, 12, 4096, "automatic", None),
    "Gemini 3.8 Flash": (0.75, 0.075, 0.75, 3.75, 4096, "automatic", None),
    "deepseek-flash": (0.3, 0.006, 0.3, 1.2, 64, "units", None),
    "deepseek-v4-pro": (1.32, 0.044, 1.32, 3.96, 64, "units", None),
    "a fold loses the cache": (2, 0.1, 2.5, 10, 1024, "worst", None),
    "no cache": (2, 2, 2, 10, 1024, "none", None),
}
LONG_RUN = 25


def replay_for(row, policy, conclusions):
    *prices, cache, marks = ROWS[row]
    price = dict(zip(("input", "cache_read", "cache_write", "output", "smallest_cached"), prices, strict=True))
    config = {
        "upstreams": {"recording": {"base_url": "http://127.0.0.1:9"}},
        "routes": [{"name": "all", "upstream": "recording", "policy": policy}],
        "prices": {"model": price},
        "profiles": [{"match": "*", "cache_marks": marks}],
    }
    return Replay(Config.model_validate(config), "all", "model", conclusions, cache=cache)


async def totals_by_file(replay, runs):
    totals = defaultdict(Totals)
    for source, recording in runs:
        run = await replay.run(recording, source, with_evidence=False)
        totals[source] += run
        searches = sum(
            any("search" in result.call.name for result in step.results) for step in recording.conversation.steps
        )
        if searches >= LONG_RUN:
            totals["long runs"] += run
    return totals


def shuffled_runs(paths, seed=0):
    runs = [(path.stem, recording) for path in paths for recording in read_recordings(path)]
    return random.Random(seed).sample(runs, len(runs))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("traces", nargs="+", type=Path)
    parser.add_argument("--conclusions", type=Path)
    parser.add_argument("--only", action="append", choices=ROWS)
    parser.add_argument("--policy", type=yaml.safe_load, default="auto")
    parser.add_argument("--seed", type=int, default=0, help="of the order of the runs")
    options = parser.parse_args()
    runs = shuffled_runs(options.traces, options.seed)
    conclusions = read_conclusions(options.conclusions) if options.conclusions else {}
    columns, rows = [*(path.stem for path in options.traces), "long runs"], []
    for row in options.only or ROWS:
        totals = asyncio.run(totals_by_file(replay_for(row, options.policy, conclusions), runs))
        rows.append([row, *(f"{-(totals[name].bill_saved or 0):+.1%}" for name in columns)])
    print_table(["Change in the bill", *(name[:14] for name in columns)], rows)
    print(f"Long runs: the {totals['long runs'].runs} with {LONG_RUN} or more turns of search.")
