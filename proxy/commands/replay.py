"""`gistline replay`"""

import asyncio
import json
import sys
from argparse import Namespace
from contextlib import aclosing
from dataclasses import replace
from pathlib import Path

import yaml
from pydantic import ValidationError

from gistline.adapters.backend import PromptModel
from gistline.adapters.recordings import read_conclusions
from gistline.adapters.text_files import InputError
from gistline.policies.conclusions import WRITER_MAX_TOKENS, without_thinking
from gistline.policies.conversation import Json
from gistline.policies.upstream import Journal, Request, Sampling
from gistline.proxy.config import Config, RouteConfig
from gistline.proxy.config_file import load_config
from gistline.proxy.replay import Replay, Totals, Writer, stand_in_tokens
from gistline.proxy.routes import Routes
from gistline.proxy.terminal import dollars, percent, print_table

_UNPRICED_MODEL = "replayed-model"
_BOUND_THINKING = (
    "This model binds its thinking to the prefix, which replay does not simulate. Live, a run that thinks saves "
    "nothing in Chat Completions, and in Messages only what the provider clears."
)


def run(options: Namespace) -> None:
    results, cache = asyncio.run(_replay(load_config(options.config), options))
    if options.json:
        print(json.dumps({"cache": cache, "files": [_as_json(*result) for result in results]}, indent=2))
        return
    headers = ["File", "Policy", "Runs", "Tokens before", "Tokens after", "Saved", "Output added", "Folded"]
    headers += ["Bill before", "Bill after", "Bill saved", "Evidence in prompt", "With recall"]
    print_table(headers, (_as_row(*result) for result in results), text_columns=2)
    everything = sum((totals for _, _, totals in results), Totals())
    origins = everything.conclusions
    print(
        f"Conclusions: {origins['recorded']:,} recorded, {origins['written']:,} written by a model, "
        f"{origins['stand_in']:,} stand-ins of {stand_in_tokens()} tokens, which hold no evidence."
    )
    print("The model's turns are the recorded ones, so recalls and extra steps are not counted.")
    if everything.cost_original:
        print(f"The bill is simulated, with the cache model `{cache}`.")
    else:
        print("The model has no known price. For a bill, give --model or --price.")
    if rebuilt := everything.runs_with_rebuilt_tools:
        print(f"{rebuilt:,} runs had no `tools`; their schemas were rebuilt from their calls.")


def _as_json(file: Path, policy: str, totals: Totals) -> Json:
    figures = {name: getattr(totals, name) for name in (*Totals.__slots__, "saved", "bill_saved")}
    unpriced = {} if totals.cost_original else dict.fromkeys(("cost_original", "cost_actual"))
    return {"file": str(file), "policy": policy, **figures, **unpriced}


def _as_row(file: Path, policy: str, totals: Totals) -> list[object]:
    bills = [dollars(cost if totals.cost_original else None) for cost in (totals.cost_original, totals.cost_actual)]
    evidence = totals.share_of_evidence("in_prompt"), totals.share_of_evidence("in_prompt", "by_recall")
    return [
        *(
            file.name,
            policy,
            totals.runs,
            totals.input_tokens_original,
            totals.input_tokens_sent,
            percent(totals.saved),
        ),
        *(totals.output_tokens_added, totals.results_folded, *bills, *map(percent, (totals.bill_saved, *evidence))),
    ]


async def _replay(config: Config, options: Namespace) -> tuple[list[tuple[Path, str, Totals]], str]:
    model, results, cache = options.model or _UNPRICED_MODEL, [], ""
    recorded = read_conclusions(options.conclusions) if options.conclusions else {}
    async with aclosing(Routes(config)) as routes:
        writer = _writer(routes, options.writer) if options.writer else None
        if options.route or options.model:
            route = routes.pick(options.route, model).config
        else:
            route = (routes.catch_all or next(iter(routes.all.values()))).config
        if options.price:
            config = config.model_copy(update={"prices": {**config.prices, route.model or model: options.price}})
        for policy in options.policy or [None]:
            tried = config if policy is None else _with_policy(config, route, policy)
            async with aclosing(Replay(tried, route.name, model, recorded, writer, options.cache)) as replay:
                results += [(path, policy or route.name, await replay.file(path)) for path in options.files]
                cache = replay.cache
        if replay.binds_thinking:
            print(_BOUND_THINKING, file=sys.stderr)
    return sorted(results, key=lambda result: options.files.index(result[0])), cache


def _with_policy(config: Config, route: RouteConfig, policy: str) -> Config:
    try:
        changed = RouteConfig.model_validate({**dict(route), "policy": yaml.safe_load(policy)})
        return Config.model_validate({**dict(config), "routes": [changed]})
    except (yaml.YAMLError, ValidationError) as error:
        cause = error.errors()[0]["msg"] if isinstance(error, ValidationError) else "not valid YAML"
        raise InputError(f"--policy {policy}: {cause}") from None


def _writer(routes: Routes, name: str) -> Writer:
    route = routes.pick(None, name)
    model = PromptModel(route.backend, route.config.model or name, shares_client_key=True, target=route.target)

    async def write(request: Request, prompt: str) -> str:
        apart = replace(request, journal=Journal(), headers=route.key_from_environment())
        reply = await model.complete(apart, prompt, Sampling(WRITER_MAX_TOKENS))
        return without_thinking(reply.text) if reply.finish == "complete" else ""

    return write
