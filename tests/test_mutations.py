"""Valid requests and replies with a few values changed never break the proxy or one of its policies."""

import copy
import json
import random
import re
from itertools import count

import pytest
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.agents import AGENTS, search
from tests.support.servers import one_route
from tests.support.wire import Say, wire_for

PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}
ODD_VALUES = [None, True, 0, -1, 1.5, 10**30, "", "x", "{", "\ud83d", [], [None], ["x"], [[]], [{}], {}, {"type": []}]
FACT = "The painter was born in Delft in 1632."
POLICIES = {
    "concise": [{"type": "qrae", "scorer": "bm25"}, "concise"],
    "auto": "auto",
}
PRICES = {"test-model": {"input": 2, "cache_read": 2, "output": 1}}  # at which folding always pays


def places(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from places(node[key])


def mutated(value, chance, changes):
    """Each change removes a value, or replaces it with an odd one or with another part of the whole."""
    value = copy.deepcopy(value)
    for _ in range(changes):
        if found := list(places(value)):
            (node, key), (other, other_key), kind = chance.choice(found), chance.choice(found), chance.random()
            if kind < 0.2:
                del node[key]
            else:
                node[key] = copy.deepcopy(other[other_key] if kind < 0.4 else chance.choice(ODD_VALUES))
    return value


def reply_to(body, path, say, chance, changes):
    wire = wire_for(path)
    if not body["stream"]:
        return json.dumps(mutated(wire.whole(say, body, chance), chance, changes)), "application/json"
    events = [json.loads(data) for data in re.findall(rb"data: (\{.*\})", wire.stream(say, body, chance))]
    return "".join(f"data: {json.dumps(event)}\n\n" for event in mutated(events, chance, changes)), "text/event-stream"


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("dialect", AGENTS)
def test_no_mutation_causes_a_500(start, provider, caplog, dialect, policy):
    proxy = start(one_route(provider, POLICIES[policy], prices=PRICES))
    agent, path, lines = AGENTS[dialect](proxy), PATHS[dialect], count(5)
    for number in range(4):
        agent.step(provider, search(f"q{number}", FACT if number else None, text="Looking.", thinking="Hm."))
    assert "partial" in provider.last.seen.text
    recall = ("gistline_recall", {"ids": re.findall(r"r\d{6}", provider.last.seen.text)[:1]})
    says = [search("next", FACT, text="Looking.", thinking="Hm."), Say("Done."), Say("Wait.", [recall])]

    @settings(max_examples=100)
    @given(st.integers(), st.booleans(), st.sampled_from(says), st.integers(0, 3), st.integers(0, 6))
    def check(seed, stream, say, request_changes, reply_changes):
        chance, body = random.Random(seed), {**agent.last_request, "stream": stream}
        text, content_type = reply_to(body, path, say, chance, reply_changes)

        async def answer(_):
            return web.Response(text=text, content_type=content_type)

        provider.model = answer
        caplog.clear()
        sent, line = json.dumps(mutated(body, chance, request_changes)), next(lines)
        response = proxy.http.post(path, content=sent, headers={"authorization": f"Bearer {agent.key}"})
        assert 500 not in (response.status_code, proxy.audit(line)[-1]["status"]), caplog.text
        assert "Traceback" not in caplog.text, caplog.text

    check()
