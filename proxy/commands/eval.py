"""`gistline eval`"""

import asyncio
import json
import random
from argparse import Namespace
from statistics import fmean

from gistline.adapters.questions import Question, read_questions
from gistline.adapters.text_files import InputError, check_output, write_lines
from gistline.policies.conversation import Json
from gistline.proxy.config import Config
from gistline.proxy.config_file import load_config
from gistline.proxy.evaluation.agent import Agent, Library, Run
from gistline.proxy.evaluation.embedded import EmbeddedProxy, embedded_proxy
from gistline.proxy.evaluation.measures import interval, measure
from gistline.proxy.routes import Routes
from gistline.proxy.terminal import print_table, progress

_DIRECT = "(direct)"


def run(options: Namespace) -> None:
    if options.transcripts:
        check_output(options.transcripts, options.questions, options.config)
    runs: dict[str, list[Json]] = {}
    try:
        asyncio.run(_evaluate(load_config(options.config), options, runs))
    finally:  # what was paid for outlives a later route's failure
        if options.transcripts and runs:
            write_lines(options.transcripts, (json.dumps({"way": way, **run}) for way in runs for run in runs[way]))
    ways = {way: _summary(runs[way], None if way == _DIRECT else runs[_DIRECT]) for way in runs}
    if options.json:
        print(json.dumps({"questions": len(runs[_DIRECT]), "ways": ways}, indent=2))
        return
    names = dict.fromkeys(name for summary in ways.values() for name in summary)
    rows = [[name, *(_cell(summary.get(name)) for summary in ways.values())] for name in names]
    print_table(["Per question", *ways], rows, f"{len(runs[_DIRECT])} questions")
    print("In brackets: the paired 95% interval of the difference from the direct run.")


async def _evaluate(config: Config, options: Namespace, runs: dict[str, list[Json]]) -> None:
    questions, known = read_questions(options.questions), Routes(config)
    if not any(question.paragraphs for question in questions):
        raise InputError(f"{options.questions}: no question has paragraphs, so there is nothing to search")
    if not (options.route or options.model):
        raise InputError("Name a --model, or a --route that sets one.")
    routes = [known.named(name) for name in options.route] if options.route else [known.pick(None, options.model)]
    model = options.model or routes[0].model
    if model is None:
        raise InputError(f"Route `{routes[0].name}` sets no model. Name one with --model.")
    chosen = random.Random(options.seed).sample(questions, min(options.count, len(questions)))
    request = {"model": model, **options.request}
    limits = options.hits, options.min_searches, max(options.min_searches, options.max_searches)
    library = Library(questions)
    for way, route in {_DIRECT: routes[0], **{route.name: route for route in routes}}.items():
        headers = route.key_from_environment() | ({"x-gistline-policy": "passthrough"} if way == _DIRECT else {})
        # A proxy for each, or a route would find the conclusions that an earlier one wrote for the same turns.
        async with embedded_proxy(config) as proxy:
            agent = Agent(proxy.client, route.name, headers, request, library, *limits)
            runs[way] = await _run_all(proxy, way, agent, chosen, options.parallel)


async def _run_all(
    proxy: EmbeddedProxy, way: str, agent: Agent, questions: list[Question], parallel: int
) -> list[Json]:
    places = asyncio.Semaphore(parallel)

    async def answer(question: Question) -> Run:
        async with places:
            run = await agent.answer(question.question)
        advance()
        return run

    with progress(way, len(questions)) as advance:
        runs = await asyncio.gather(*map(answer, questions))
    records = iter(await proxy.audit([request_id for run in runs for request_id in run.request_ids]))
    return [
        {
            "gold": question.answer,
            "answer": run.answer,
            "measures": measure(run, question.answer, [next(records) for _ in run.request_ids]),
            "messages": run.messages,
        }
        for question, run in zip(questions, runs, strict=True)
    ]


def _summary(runs: list[Json], direct: list[Json] | None) -> Json:
    summary: Json = {}
    for name in runs[0]["measures"]:
        values = [run["measures"][name] for run in runs]
        summary[name] = {"mean": fmean(values)}
        if direct and name in direct[0]["measures"]:
            differences = [value - run["measures"][name] for value, run in zip(values, direct, strict=True)]
            summary[name]["difference_interval"] = interval(differences)
    return summary


def _cell(figure: Json | None) -> str:
    def number(value: float, sign: str = "") -> str:
        return f"{value:{sign},.0f}" if abs(value) >= 100 else f"{value:{sign}.3g}"

    if figure is None:
        return "n/a"
    low, high = figure.get("difference_interval", (0, 0))
    return number(figure["mean"]) + (f" [{number(low, '+')}, {number(high, '+')}]" if low or high else "")
