"""Scores what a peer sends upstream with the counts, the cache and the retention that `Replay` uses for gistline."""

import json
import re
import subprocess
from collections import Counter, defaultdict
from contextlib import closing
from os import environ
from pathlib import Path

from aiohttp import web

from benchmarks.bill import ROWS
from benchmarks.peers.proxies import BIN, NO_TELEMETRY, serving
from gistline.adapters import tokens
from gistline.adapters.cache_simulator import CacheSimulator
from gistline.adapters.dialects.chat import CHAT
from gistline.policies.pricing import Price
from gistline.proxy.replay import Totals
from gistline.proxy.retention import retention
from tests.support.servers import Provider, Raw

MODEL = "gpt-5"  # a name that the peers know, with the reference row's tokenizer and cache discount
*_PRICES, SMALLEST_CACHED, CACHE, _ = ROWS["reference"]
PRICE = Price(**dict(zip(("input", "cache_read", "cache_write", "output"), _PRICES, strict=True)))
HEADROOM_MARKER = re.compile(r"(?:hash=|<<ccr:)([0-9a-f]{12,24})")


class Meter:
    """One run's cache. Like a provider, it bills each body that it gets."""

    def __init__(self):
        self._cache = CacheSimulator(CACHE, SMALLEST_CACHED)

    def bill(self, body, turn):
        self.body, self.sent = body, CHAT.read(body)
        self.usage = self._cache.request(self.sent, [len(self.sent.messages) - 1], tokens.count_message(turn))


def measure(runs, send, recallable=lambda body: []):
    """`send(recording, body, turn, meter)` must have the meter bill what goes upstream."""
    totals = defaultdict(Totals)
    for source, recording in runs:
        direct, meter, run = Meter(), Meter(), Totals(runs=1)
        for body, turn in recording.requests(MODEL):
            direct.bill(body, turn)
            send(recording, body, turn, meter)
            run.requests += 1
            run.input_tokens_original += direct.usage.prompt
            run.input_tokens_sent += meter.usage.prompt
            run.cost_original += PRICE.cost(direct.usage)
            run.cost_actual += PRICE.cost(meter.usage)
            recalled = [{"role": "user", "content": text} for text in recallable(meter.body)]
            at_once, at_best = (
                retention(direct.sent, sent, turn, recording.answers(turn), can_recall=False)
                for sent in (meter.sent, CHAT.read({"messages": [*meter.body["messages"], *recalled]}))
            )
            by_recall = at_once["lost"] - at_best["lost"]
            run.evidence += Counter(in_prompt=at_once["in_prompt"], by_recall=by_recall, lost=at_best["lost"])
        totals[source] += run
    return totals


def results_in(messages):
    return [message for message in messages if message["role"] == "tool"]


def with_results(runs, rewrite):
    """`rewrite` maps the texts of a request's results to those that are sent."""

    def send(recording, body, turn, meter):
        messages = [dict(message) for message in body["messages"]]
        results = results_in(messages)
        for result, text in zip(results, rewrite([result["content"] for result in results]), strict=True):
            result["content"] = text
        meter.bill({**body, "messages": messages}, turn)

    return measure(runs, send)


def masking(runs):
    return with_results(runs, lambda texts: ["[omitted]" for _ in texts[:-2]] + texts[-2:])


def rejoined(text):
    """LLMLingua-2 puts spaces inside URLs and numbers, where an exact match then fails."""
    return re.sub(r" ?([/:_?=&%-]) ?|(?<=\.) (?=[a-z\d])|(?<=\d,) (?=\d{3}\b)", r"\1", text)


def llmlingua2(runs, cache, repair=str):
    def compressed():
        with cache.open() as pairs:
            return dict(map(json.loads, pairs))

    cache.parent.mkdir(parents=True, exist_ok=True)
    cache.touch()
    texts = {result["content"] for _, recording in runs for result in results_in(recording.messages)}
    if missing := sorted(texts - compressed().keys()):
        command = [BIN / "python", Path(__file__).with_name("llmlingua2.py"), cache]
        subprocess.run(command, input=json.dumps(missing), text=True, env=environ | NO_TELEMETRY, check=True)
    short = compressed()
    return with_results(runs, lambda texts: [repair(short[text]) for text in texts])


def with_roles_of(original, sent):
    """Kompact gives system and assistant turns the role `user`, which would leave their calls uncounted."""
    pairs = zip(original["messages"], sent["messages"], strict=True)
    return {**sent, "messages": [{**message, "role": before["role"]} for before, message in pairs]}


def through_proxy(runs, command, headers=None):
    provider = Provider()
    provider.model = Raw(b"{}")  # for health probes
    with closing(provider), serving(command(provider.origin)) as (_, client):
        client.headers.update(headers)

        def send(recording, body, turn, meter):
            # Headroom decides what to leave alone from the cache use that its upstream reports.
            async def answer(request):
                meter.bill(with_roles_of(body, await request.json()), turn)
                usage = {"prompt_tokens_details": {"cached_tokens": 0}}
                CHAT.add_usage(usage, meter.usage)
                finish = "tool_calls" if turn.calls else "stop"
                choice = {"index": 0, "message": recording.messages[turn.start], "finish_reason": finish}
                return web.json_response({"id": "1", "model": MODEL, "choices": [choice], "usage": usage})

            provider.received.clear()
            provider.will(answer)
            # Without this header Headroom takes runs that share a system prompt for one session.
            session = {"x-headroom-session-id": recording.id}
            client.post("/v1/chat/completions", json=body, headers=session).raise_for_status()
            assert len(provider.received) == 1, "expected one upstream call for each request"

        def recallable(body):
            keys = set(HEADROOM_MARKER.findall(json.dumps(body["messages"])))
            return [client.get(f"/v1/retrieve/{key}").json().get("original_content", "") for key in keys]

        return measure(runs, send, recallable)
