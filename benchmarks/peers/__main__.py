"""Tokens, simulated bill and evidence retention of gistline and its peers, on the runs that have written conclusions.

make bench-peers DATA=FOLDER
"""

import argparse
import asyncio
from collections import defaultdict
from pathlib import Path

from matplotlib.figure import Figure
from platformdirs import user_cache_path

from benchmarks.bill import replay_for, shuffled_runs
from benchmarks.peers import measure, proxies
from gistline.adapters.recordings import read_conclusions
from gistline.proxy.replay import Totals

FILES = {"search_webtasks_claude": "Web search", "rag_hotpotqa_agentprocessbench": "RAG"}
POLICIES = {
    "gistline, default": "auto",
    "gistline, concise": "concise",
    "gistline, selection": [
        {"type": "qrae", "scorer": "bm25", "pages": True},
        {"type": "concise", "objective": "cost"},
    ],
}
COLUMNS = "Input tokens saved", "Bill saved", "Evidence in the prompt", "With recall"
HAVE_RECALL = {*POLICIES, "Headroom"}


async def gistline(runs, policy, conclusions):
    replay, totals = replay_for("reference", policy, conclusions), defaultdict(Totals)
    for source, recording in runs:
        totals[source] += await replay.run(recording, source)
    await replay.aclose()
    return totals


def shares(tool, totals):
    with_recall = totals.share_of_evidence("in_prompt", "by_recall") if tool in HAVE_RECALL else None
    return totals.saved, totals.bill_saved, totals.share_of_evidence("in_prompt"), with_recall


def print_markdown(results):
    print(f"| Runs | Tool | {' | '.join(COLUMNS)} |\n|---|---|{'--:|' * len(COLUMNS)}")
    for source, title in FILES.items():
        for at, (tool, totals) in enumerate(results.items()):
            cells = ("none" if share is None else f"{share:.1%}" for share in shares(tool, totals[source]))
            print(f"| {'' if at else title} | {tool} | {' | '.join(cells)} |")
    for source, title in FILES.items():
        direct = [totals[source] for totals in results.values()]
        baselines = {(t.runs, t.requests, t.input_tokens_original, t.evidence.total()) for t in direct}
        assert len(baselines) == 1, f"the tools were measured against different direct runs: {baselines}"
        print("\n{}: {} runs, {} requests, {:,} input tokens, {} pieces of evidence.".format(title, *baselines.pop()))
        for tool in POLICIES:
            print(f"Conclusions for {tool}: {dict(results[tool][source].conclusions)}")


def plot(results, path):
    figure = Figure(figsize=(9, 5), layout="constrained")
    colors = ["#1f6fb2" if tool in POLICIES else "#777777" for tool in results]
    for row, (source, title) in zip(figure.subplots(2, 3, sharex="col", sharey=True), FILES.items(), strict=True):
        rows = (shares(tool, totals[source]) for tool, totals in results.items())
        *columns, with_recall = ([100 * (share or 0) for share in column] for column in zip(*rows, strict=True))
        row[2].barh(list(results), with_recall, color=colors, alpha=0.3)
        for axes, name, column in zip(row, COLUMNS[:3], columns, strict=True):
            axes.bar_label(axes.barh(list(results), column, color=colors), [round(x) for x in column], padding=2)
            axes.axvline(0, color="black", linewidth=0.8)
            axes.set_title(f"{name}, %", fontsize=10)
            axes.spines[["top", "right", "left"]].set_visible(False)
            axes.tick_params(left=False)
            axes.margins(x=0.18)
        row[0].set_ylabel(title, fontweight="bold")
    row[0].invert_yaxis()
    row[2].set_xlabel("pale: with recall")
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="a folder with conclusions.jsonl and traces/")
    parser.add_argument("--runs", type=int, help="only this many of each file")
    parser.add_argument("--plot", type=Path, default="docs/peers.png")
    parser.add_argument("--cache", type=Path, default=user_cache_path("gistline-benchmarks") / "llmlingua2.jsonl")
    options = parser.parse_args()
    conclusions = read_conclusions(options.data / "conclusions.jsonl")
    concluded = {key[:2] for key in conclusions}
    runs = shuffled_runs(options.data / "traces" / f"{source}.jsonl" for source in FILES)
    runs = [(source, recording) for source, recording in runs if (source, recording.id) in concluded]
    if options.runs:
        runs = [run for source in FILES for run in [run for run in runs if run[0] == source][: options.runs]]
    results = {name: asyncio.run(gistline(runs, policy, conclusions)) for name, policy in POLICIES.items()} | {
        "Observation masking": measure.masking(runs),
        "LLMLingua-2": measure.llmlingua2(runs, options.cache),
        "LLMLingua-2, rejoined": measure.llmlingua2(runs, options.cache, measure.rejoined),
        "Headroom": measure.through_proxy(runs, proxies.headroom),
        "Kompact": measure.through_proxy(runs, proxies.kompact),
        # One short request turns Kompact's text compressor off for good; with this header it copies its settings.
        "Kompact, compressor on": measure.through_proxy(runs, proxies.kompact, {"x-kompact-disable": "nothing"}),
    }
    print_markdown(results)
    plot(results, options.plot)


if __name__ == "__main__":
    main()
