"""`gistline replay`"""

import asyncio
import json
from argparse import Namespace
from collections import Counter
from contextlib import aclosing
from dataclasses import asdict, replace
from pathlib import Path

from gistline.adapters.backend import PromptModel
from gistline.adapters.recordings import read_conclusions
from gistline.policies.conclusions import WRITER_SAMPLING, without_thinking
from gistline.policies.upstream import Journal, Request
from gistline.proxy.config import Config
from gistline.proxy.config_file import load_config
from gistline.proxy.replay import Replay, Totals, Writer, stand_in_tokens
from gistline.proxy.routes import Routes
from gistline.proxy.terminal import percent, print_table

_UNPRICED_MODEL = "replayed-model"


def run(options: Namespace) -> None:
    results = asyncio.run(_replay(load_config(options.config), options))
    if options.json:
        files = [{**asdict(totals), "conclusions": totals.conclusions, "saved": totals.saved} for totals in results]
        print(json.dumps({"files": files}, indent=2))
        return
    print_table(
        ["File", "Runs", "Requests", "Tokens before", "Tokens after", "Saved", "Output added", "Folded"],
        (
            [
                *(Path(totals.file).name, totals.runs, totals.requests),
                *(totals.input_tokens_original, totals.input_tokens_sent, percent(totals.saved)),
                *(totals.output_tokens_added, totals.results_folded),
            ]
            for totals in results
        ),
    )
    origins = sum((totals.conclusions for totals in results), Counter[str]())
    print(
        f"Conclusions: {origins['recorded']:,} recorded, {origins['written']:,} written by a model, "
        f"{origins['stand_in']:,} stand-ins of {stand_in_tokens()} tokens."
    )
    print("The model's turns are the recorded ones, so recalls and extra steps are not counted.")
    if rebuilt := sum(totals.runs_with_rebuilt_tools for totals in results):
        print(f"{rebuilt:,} runs had no `tools`; their schemas were rebuilt from their calls.")


async def _replay(config: Config, options: Namespace) -> list[Totals]:
    routes = Routes(config)
    try:
        if options.route or options.model:
            route = routes.pick(options.route, options.model or _UNPRICED_MODEL)
        else:
            route = routes.catch_all or next(iter(routes.all.values()))
        recorded = read_conclusions(options.conclusions) if options.conclusions else {}
        writer = _writer(routes, options.writer) if options.writer else None
        async with aclosing(Replay(config, route.config, options.model or _UNPRICED_MODEL, recorded, writer)) as replay:
            return [await replay.file(path) for path in options.files]
    finally:
        await routes.close()


def _writer(routes: Routes, name: str) -> Writer:
    route = routes.pick(None, name)
    model = PromptModel(route.backend, route.config.model or name, shares_client_key=True, profiles=routes.profiles)

    async def write(request: Request, prompt: str) -> str:
        apart = replace(request, journal=Journal(), headers=route.key_from_environment())
        reply = await model.complete(apart, prompt, WRITER_SAMPLING)
        return without_thinking(reply.text) if reply.finish == "complete" else ""

    return write
