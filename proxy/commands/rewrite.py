"""`gistline rewrite`"""

import asyncio
import json
import re
import sys
from argparse import Namespace
from collections.abc import Callable
from contextlib import aclosing

import ir_measures

from gistline.adapters.retrievers.judgements import read_qrels, read_queries
from gistline.adapters.text_files import InputError, check_output, write_lines
from gistline.policies.conversation import Json
from gistline.policies.steps import digest
from gistline.policies.upstream import ProxyError
from gistline.proxy.audit import Entry
from gistline.proxy.config_file import load_config
from gistline.proxy.gateway import Gateway
from gistline.proxy.rewriting import ENDPOINT, describe, open_rewrite, read_rewrite_request
from gistline.proxy.terminal import print_table, printable, progress

_MEASURES = ("nDCG@10", "R@100")


def run(options: Namespace) -> None:
    if (options.query is None) == (options.queries is None):
        raise InputError("Give one query, or a file with --queries.")
    if options.queries:
        _rewrite_file(options)
        return
    if options.qrels or options.output:
        raise InputError("--qrels and --output need a file of queries: give it with --queries.")
    if re.search("[\ud800-\udfff]", options.query):
        raise InputError("The query is not UTF-8 text.")
    options.top_k = options.top_k or 10
    (result,) = asyncio.run(_rewrite_all(options, {"": options.query}, lambda: None)).values()
    if options.json:
        print(json.dumps(result, indent=2, ensure_ascii=False))
        return
    print("\n".join(map(printable, [*result["query"].splitlines(), "", f"Keywords: {result['keywords']}"])), end="\n\n")
    if results := result["results"]:
        rows = ([found["id"], " ".join(found["text"].split())[:100], f"{found['score']:.3f}"] for found in results)
        print_table(["Id", "Text", "Score"], rows, text_columns=2)
    for note in result["notes"]:
        print(printable(note), file=sys.stderr)


def _rewrite_file(options: Namespace) -> None:
    queries, qrels = read_queries(options.queries), read_qrels(options.qrels) if options.qrels else {}
    if options.qrels and not qrels.keys() & queries.keys():
        raise InputError(f"{options.qrels}: none of its query ids is in {options.queries}")
    if options.output:
        check_output(options.output, options.queries, options.qrels, options.config)
    options.top_k = options.top_k or 100
    with progress("Rewriting", len(queries)) as advance:
        rewrites = asyncio.run(_rewrite_all(options, queries, advance))
    ranked = {name: {found["id"]: found["score"] for found in rewrites[name]["results"]} for name in queries}
    if options.output:
        lines = (
            f"{_one_word(name)} Q0 {_one_word(document)} {rank} {score:.6f} gistline"
            for name in queries
            for rank, (document, score) in enumerate(ranked[name].items(), 1)
        )
        write_lines(options.output, lines)
    if options.json or not (options.output or qrels):
        for name in queries:
            print(json.dumps({"id": name, **rewrites[name]}, ensure_ascii=False))
    cached, noted = (sum(bool(found[key]) for found in rewrites.values()) for key in ("cached", "notes"))
    print(f"{len(queries)} queries: {cached} from the store, {noted} with notes (see --json).", file=sys.stderr)
    if judged := {name: qrels[name] for name in queries if name in qrels}:
        measures = list(map(ir_measures.parse_measure, _MEASURES))
        scores = ir_measures.calc_aggregate(measures, judged, ranked)
        summary = ", ".join(f"{measure} {scores[measure]:.4f}" for measure in measures)
        print(f"{summary} on {len(judged)} judged queries", file=sys.stderr if options.json else sys.stdout)


def _one_word(name: str) -> str:
    return re.sub(r"\s", "_", name)


async def _rewrite_all(options: Namespace, queries: dict[str, str], advance: Callable[[], None]) -> dict[str, Json]:
    """Each finished rewrite is in the store, so a run that was stopped resumes when it is started again."""
    pending, rewrites = iter(queries.items()), dict[str, Json]()

    async def work(gateway: Gateway) -> None:
        for name, query in pending:
            rewrites[name] = await _rewrite(gateway, options, name, query)
            advance()

    async with aclosing(Gateway(load_config(options.config))) as gateway:
        workers = [asyncio.create_task(work(gateway)) for _ in range(options.parallel)]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()
            await asyncio.wait(workers)
    return rewrites


async def _rewrite(gateway: Gateway, options: Namespace, name: str, query: str) -> Json:
    entry = Entry(ENDPOINT, credential=digest(b"command line"))
    try:
        fields = {"query": query, "model": options.model, "top_k": options.top_k, "rounds": options.rounds}
        asked = read_rewrite_request(fields)
        policy, request = open_rewrite(gateway, entry, options.route, asked)
        if policy.retriever is None and (options.qrels or options.output):
            raise ProxyError(400, "invalid_request", f"Route `{entry.route}` has no corpus to rank; use --json alone.")
        request.headers = gateway.routes.named(entry.route or "").key_from_environment()
        result = await describe(policy, request, await policy.rewrite(request, query, asked.rounds), asked.top_k)
        entry.status = 200
        return result
    except ProxyError as error:
        entry.status, entry.error = error.status, error.code
        raise InputError(f"Query {name}: {error}" if name else str(error)) from None
    finally:
        await gateway.audit.write(entry)
