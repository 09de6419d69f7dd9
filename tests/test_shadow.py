"""Shadow and control conversations."""

import pytest

from gistline.policies.rehearsal import STAND_IN
from tests.support.agents import ChatAgent, search
from tests.support.servers import one_route
from tests.support.wire import Say

PRICES = {"test-model": {"input": 2, "output": 8}}


def with_arms(provider, policy="concise", **shares):
    config = one_route(provider, policy, prices=PRICES)
    config["routes"][0] |= shares
    return config


def run(agent, provider, conclusion):
    for number in range(6):
        agent.step(provider, search(f"q{number}", conclusion if number else None))
        agent.proxy.audit(number + 1)
    return agent.proxy.audit(6)


def test_a_shadow_run_goes_unchanged_and_foretells_the_live_one(make_agent, start, provider):
    agent = make_agent(start(with_arms(provider, shadow=True)))
    shadowed = run(agent, provider, None)
    assert provider.last.body == agent.last_request and len(provider.received) == 6
    live = run(make_agent(start(with_arms(provider), folder="live")), provider, STAND_IN)
    assert {record["arm"] for record in shadowed} == {"shadow"} and "estimate" not in live[-1]
    assert shadowed[-1]["input_tokens_sent"] == shadowed[-1]["input_tokens_original"]
    estimate = shadowed[-1]["estimate"]
    assert estimate["input_tokens_sent"] == pytest.approx(live[-1]["input_tokens_sent"], rel=0.02)
    assert estimate["cost_actual"] < estimate["cost_original"] == shadowed[-1]["cost_actual"]


def test_a_shadow_two_stage_route_calls_no_writer(start, provider):
    proxy = start(with_arms(provider, {"type": "concise", "mode": "two-stage"}, shadow=True))
    estimate = run(ChatAgent(proxy), provider, None)[-1]["estimate"]
    assert len(provider.received) == 6 and estimate["output_tokens_added"] == 56
    assert sum(decision["action"] == "folded" for decision in estimate["decisions"]) == 4


def test_shares_are_drawn_by_conversation(start, provider):
    proxy = start(with_arms(provider, shadow=0.3, control=0.3))
    for number in range(30):
        agent = ChatAgent(proxy, system=f"Agent {number}.")
        agent.step(provider, search("first"))
        agent.step(provider, Say("Done."))
        assert (provider.last.body == agent.last_request) == (agent.headers["x-gistline-arm"] != "live")
    arms = {(record["conversation_id"], record["arm"]) for record in proxy.audit(60)}
    assert len(arms) == 30 and {arm for _, arm in arms} == {"live", "shadow", "control"}
