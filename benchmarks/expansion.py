"""Retrieval quality of BM25, one-shot expansion and ThinkQE on a BEIR set, with a real model.

    python -m benchmarks.expansion FOLDER --upstream http://127.0.0.1:8080/v1 --model NAME --state FILE

FOLDER has corpus.jsonl, queries.jsonl and qrels.tsv. Expansions are kept in the state file, so a run resumes.
"""

import argparse
import asyncio
import random
from collections import defaultdict
from contextlib import aclosing
from pathlib import Path
from statistics import fmean

import ir_measures

from gistline.adapters.retrievers.judgements import read_qrels, read_queries
from gistline.proxy.audit import Entry
from gistline.proxy.config import Config
from gistline.proxy.evaluation.measures import interval
from gistline.proxy.gateway import Gateway
from gistline.proxy.rewriting import RewriteRequest, open_rewrite
from gistline.proxy.terminal import print_table, progress

WAYS = {
    "BM25": {"corpus": "set", "rounds": 0},
    "one-shot": {"rounds": 1, "samples": 1, "thinking": "off"},
    "ThinkQE-as-published": {"corpus": "set", "original_weight": 0},
    "ThinkQE-default": {"corpus": "set"},
}
MEASURES = [ir_measures.nDCG @ 10, ir_measures.R @ 100]


def config_for(options):
    # A server with few slots reuses a round's prompt only if its samples come in turn.
    shared = {"type": "thinkqe", "max_tokens": options.max_tokens, "parallel": False}
    return Config.model_validate(
        {
            "upstreams": {"model": {"base_url": options.upstream}},
            "corpora": {"set": {"path": options.folder / "corpus.jsonl"}},
            "routes": [
                {"name": name, "upstream": "model", "model": options.model, "policy": shared | policy}
                for name, policy in WAYS.items()
            ],
            "state": {"path": options.state},
            "audit": {"path": options.state.with_suffix(".jsonl")},
        }
    )


async def main(options):
    queries, qrels = read_queries(options.folder / "queries.jsonl"), read_qrels(options.folder / "qrels.tsv")
    chosen = random.Random(options.seed).sample(sorted(qrels), options.count)
    runs, expansions, places = defaultdict(dict), [], asyncio.Semaphore(options.parallel)

    async def rank(name):
        async with places:
            for way in WAYS:
                policy, request = open_rewrite(gateway, Entry(""), way, RewriteRequest(queries[name]))
                rewrite = await policy.rewrite(request, queries[name])
                searcher = policy if policy.retriever else gateway.routes.named("ThinkQE-as-published").rewriting
                runs[way][name] = {found.id: found.score for found in await searcher.results(rewrite, 100)}
            expansions.append(len(rewrite.expansions))
        advance()

    async with aclosing(Gateway(config_for(options))) as gateway:
        with progress("Queries", len(chosen)) as advance:
            await asyncio.gather(*map(rank, chosen))
    scores = defaultdict(dict)
    for way, run in runs.items():
        for found in ir_measures.iter_calc(MEASURES, {name: qrels[name] for name in chosen}, run):
            scores[way, found.measure][found.query_id] = found.value
    rows = []
    for way in WAYS:
        rows.append([way])
        for measure in MEASURES:
            values = [scores[way, measure][name] for name in chosen]
            gains = [scores[way, measure][name] - scores["BM25", measure][name] for name in chosen]
            rows[-1].append("{:.3f} ({:.2f} to {:.2f})".format(fmean(values), *interval(values)))
            rows[-1].append("{:+.3f} ({:+.2f} to {:+.2f})".format(fmean(gains), *interval(gains)))
    print_table(["Way", "nDCG@10 (95%)", "Against BM25", "Recall@100 (95%)", "Against BM25"], rows)
    print(f"{len(chosen)} queries; ThinkQE kept {fmean(expansions):.1f} expansions a query.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--upstream", required=True)
    parser.add_argument("--model", required=True)
    parser.add_argument("--state", type=Path, required=True)
    parser.add_argument("--count", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--max-tokens", type=int, default=160)
    parser.add_argument("--parallel", type=int, default=4)
    asyncio.run(main(parser.parse_args()))
