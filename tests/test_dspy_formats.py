"""DSPy's two formats for calling tools in text."""

import json

import pytest

from tests.support.agents import hits
from tests.support.wire import Say

FACT = "The painter was born in Ghent."
FORMATS = pytest.mark.parametrize("field", ["<{0}>\n{1}\n</{0}>", "[[ ## {0} ## ]]\n{1}"], ids=["xml", "fields"])


def act(agent, provider, field, query, before=""):
    calls = {"tool_calls": [{"name": "search", "args": {"query": query}}]}
    agent.step(provider, Say(before + field.format("tool_calls", json.dumps(calls))))
    results = {"tool_call_results": [{"call_id": "call_0_0", "name": "search", "value": hits(query)}]}
    agent.hear(field.format("tool_call_results", json.dumps(results)))


@FORMATS
def test_tool_call_results_are_folded(make_agent, proxy, provider, field):
    agent = make_agent(proxy, tools=())
    act(agent, provider, field, "first")
    act(agent, provider, field, "second", f"<conclusion>{FACT}</conclusion>")
    agent.ask()
    text = provider.last.seen.text
    assert FACT in text and "first page 1" not in text and "second page 1" in text


@FORMATS
def test_the_moving_tool_list_keeps_the_folds(make_agent, proxy, provider, field):
    agent, budget = make_agent(proxy, tools=()), field.format("turn_budget", "Turn 2 of 9.")
    act(agent, provider, field, "first")
    agent.hear(field.format("tools", '["search, whose description is Search."]') + f"\n\n{budget}")
    listing = agent.history[-1]
    act(agent, provider, field, "second", f"<conclusion>{FACT}</conclusion>")
    listing["content"] = budget
    agent.ask()
    assert FACT in provider.last.seen.text and "first page 1" not in provider.last.seen.text
