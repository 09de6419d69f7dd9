"""`gistline demo`"""

import asyncio
from argparse import Namespace

from gistline.adapters.dialects.chat import CHAT
from gistline.adapters.local.engine import require_extra
from gistline.adapters.questions import builtin_questions
from gistline.policies.conversation import Json
from gistline.policies.searches import Search, queries_of
from gistline.proxy.config import Config
from gistline.proxy.evaluation.agent import Agent, Library, Run
from gistline.proxy.evaluation.embedded import embedded_proxy
from gistline.proxy.terminal import percent, print_table, printable

_WAYS = {
    "direct": ("passthrough", "Directly: every result is sent again on every turn"),
    "qrae": ("qrae", "With QRAE: the model's own attention picks the hits that it reads"),
    "concise": (
        "concise",
        "With ConCise: a result is read once, and its conclusion stays",
    ),
}
_HINTS = ('Search for "observatory telescope opened".', 'Search for "Quillmarket town river".')
_HITS, _SEARCHES = 4, 1 + len(_HINTS)


def run(options: Namespace) -> None:
    require_extra(options.model)
    asyncio.run(_demo(options.model))


async def _demo(model: str) -> None:
    questions = builtin_questions()
    question, library = questions[0], Library(questions)
    routes = [{"name": name, "upstream": "local", "policy": policy} for name, (policy, _) in _WAYS.items()]
    config = Config.model_validate({"upstreams": {"local": {"type": "local", "model": model}}, "routes": routes})
    print(f"{model} searches a small, model-written encyclopaedia of a fictional world, {_SEARCHES} times.")
    print("A model this small cannot plan, so it is told its second and third queries. It reads and answers by itself.")
    print(f"Question: {question.question}\nExpected: {question.answer}\n", flush=True)
    request, rows = {"model": model, "temperature": 0, "max_tokens": 250, "parallel_tool_calls": False}, []
    async with embedded_proxy(config) as proxy:
        for name, (_, heading) in _WAYS.items():
            agent = Agent(proxy.client, name, {}, request, library, _HITS, _SEARCHES, _SEARCHES)
            run = await agent.answer(question.question, _HINTS)
            records = await proxy.audit(run.request_ids)
            print(f"\n{heading}")
            _print_run(run, records)
            original, sent, scored, added = (
                sum(record[field] for record in records)
                for field in ("input_tokens_original", "input_tokens_sent", "scorer_tokens", "output_tokens_added")
            )
            rows.append([name, original, sent, percent(1 - sent / original), scored, added, round(run.seconds)])
    print()
    headers = ["Route", "From the agent", "Sent", "Saved", "Scorer read", "Output added", "Seconds"]
    print_table(headers, rows, "The audit: tokens over each run")
    print("A model this small often answers wrongly, with or without the proxy. For your own agent: gistline serve")


def _print_run(run: Run, records: list[Json]) -> None:
    fates = {decision.get("result"): decision for decision in records[-1]["decisions"]}
    for result in CHAT.read({"messages": run.messages}).results():
        hits, fate = Search(result).hits, fates.get(result.id, {})
        lines = [f"search: {' '.join(queries_of(result.call))[:100]}"]
        left_out = fate.get("left_out", ())
        lines.append("  read: " + ", ".join(hit.chunk.title for hit in hits if hit.position + 1 not in left_out))
        if left_out:
            lines.append("  evicted: " + ", ".join(hits[number - 1].chunk.title for number in left_out))
        if late := fate.get("admitted_late"):
            lines.append(f"  admitted from earlier searches: {len(late)}")
        if fate.get("action") == "folded":
            lines.append(f"  then folded: {fate['tokens']} tokens to {fate['tokens_sent']}")
        elif fate.get("action") == "kept":
            lines.append(f"  kept whole: {fate.get('error') or fate['reason']}")
        print("\n".join(f"  {printable(line)}" for line in lines))
    print(f"  Answer: {printable(run.answer[:200])}", flush=True)
