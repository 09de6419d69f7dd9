"""Signed thinking survives. The scripted provider refuses a request whose signatures no longer fit."""

import pytest

from tests.support.agents import AGENTS, SEARCH, hits, passage, search
from tests.support.servers import one_route
from tests.support.wire import Say
from tests.test_concise import FACT, assert_no_trace, fold_first_result, recall
from tests.test_qrae import FIRST, QRAE, found, shown

BOUND = "claude-sonnet-5-5"
CLEARED = "[cleared]"


def think(query, conclusion=None):
    return search(query, conclusion, thinking=f"About {query}.")


@pytest.fixture(params=[False, True], ids=["unary", "stream"])
def claude(request):
    return lambda proxy, **options: AGENTS["messages"](proxy, request.param, model=BOUND, **options)


@pytest.mark.parametrize("model", ["test-model", "deepseek-reasoner", "gemini-3-pro"])
def test_thinking_comes_back_through_folds_and_recalls(make_agent, proxy, provider, model):
    agent = make_agent(proxy, model=model)
    agent.step(provider, think("first"))
    agent.step(provider, think("second", FACT))
    agent.step(provider, lambda seen: Say(calls=recall(seen).calls, thinking="Again."), think("third", "More."))
    agent.step(
        provider, lambda seen: Say(calls=recall(seen).calls + think("fourth", "Yet more.").calls, thinking="Both.")
    )
    agent.ask()
    seen = provider.last.seen
    assert seen.of("thinking") == ["About first.", "About second.", "Again.", "About third.", "Both."]
    assert "partial" in seen.results[0]


def test_bound_thinking_is_kept_and_the_provider_clears_the_results(claude, proxy, provider):
    agent = claude(proxy)
    agent.step(provider, think("first", ""))
    agent.step(provider, think("second", FACT))
    again = Say(calls=[("gistline_recall", {"id": "first"})], thinking="Again.")
    agent.step(provider, again, think("third", "More."))
    assert provider.last.seen.results == [CLEARED, hits("second"), hits("first")]
    agent.step(provider, Say("The Scheldt.", thinking="Done."))
    agent.hear("Thanks.")
    agent.ask()
    seen = provider.last.seen
    assert seen.results == [CLEARED, CLEARED, hits("first"), hits("third")]
    assert len(seen.of("thinking")) == 5 and seen.text.count(FACT) == 1 and len(provider.received) == 6
    assert_no_trace(agent)
    assert b"clear_tool_uses" not in agent.bytes_received and proxy.audit(5)[-1]["input_tokens_cleared"] > 0


def test_the_provider_clears_nothing_that_lacks_a_conclusion_or_is_no_prose(claude, proxy, provider):
    agent = claude(proxy, tools=[SEARCH, ("read_file", "Read.", {"path": {"type": "string"}})])
    readme = passage("readme", 30)
    agent.step(provider, Say(calls=[("read_file", {"path": "README"})], thinking="Read."), results=[readme])
    for query, conclusion in [("first", ""), ("second", FACT), ("third", ""), ("fourth", "More.")]:
        agent.step(provider, think(query, conclusion))
    agent.ask()
    assert provider.last.seen.results == [readme, CLEARED, hits("second"), hits("third"), hits("fourth")]


def test_clearing_goes_on_past_a_result_that_led_to_an_answer(claude, proxy, provider):
    agent = claude(proxy)
    agent.step(provider, think("first", ""))
    agent.step(provider, Say("In Ghent.", thinking="Done."))
    agent.hear("And its river?")
    agent.step(provider, think("second", FACT))
    agent.ask()
    assert provider.last.seen.results == [CLEARED, hits("second")] and len(provider.last.seen.of("thinking")) == 3


def test_an_unsigned_reasoning_item_is_not_sent_twice_after_a_recall(proxy, provider):
    fold_first_result(agent := AGENTS["responses"](proxy, True), provider)
    agent.step(provider, lambda seen: Say(calls=recall(seen).calls, thinking="Again."), Say("Ghent.", thinking="So."))
    for item in agent.history:
        item.pop("encrypted_content", None)
    agent.hear("Thanks.")
    agent.ask()
    assert provider.last.seen.of("thinking") == ["Again.", "So."]


def test_lost_state_drops_the_thinking_and_says_so(claude, start, provider):
    agent = claude(start(one_route(provider)))
    agent.step(provider, think("first", ""))
    agent.step(provider, think("second", FACT))
    agent.proxy = start(one_route(provider), folder="empty")
    assert agent.ask().text == "Done." and provider.last.seen.results == [hits("first"), hits("second")]
    assert agent.proxy.audit(1)[0]["decisions"][0]["action"] == "thinking_may_be_dropped"


def test_the_off_header_in_mid_run_gives_the_client_no_400(claude, proxy, provider):
    agent = claude(proxy)
    agent.step(provider, think("first", ""))
    agent.options = {"extra_headers": {"x-gistline-policy": "passthrough"}}
    assert agent.ask().text == "Done." and provider.refusals.pop()
    assert proxy.audit(2)[1]["decisions"][-1]["action"] == "thinking_dropped"


def test_eviction_is_append_only(claude, start, provider):
    agent = claude(start(one_route(provider, [QRAE, "concise"])))
    agent.step(provider, think("delta beta", ""), results=[FIRST])
    agent.step(provider, think("kappa mu", "Beta is a town."), results=[found("iota", "kappa", "mu", "nu")])
    agent.ask()
    cleared, newest = provider.last.seen.results
    assert cleared == CLEARED and shown(newest) == ["kappa", "mu"] and len(provider.last.seen.of("thinking")) == 2


def test_an_agent_that_cannot_search_is_left_alone(claude, proxy, provider):
    agent = claude(proxy, tools=[("bash", "Run.", {"command": {"type": "string"}})])
    agent.ask()
    assert provider.last.body == agent.last_request


def test_without_context_editing_a_thinking_run_goes_unedited(proxy, provider):
    agent = AGENTS["chat"](proxy, model=BOUND)
    agent.step(provider, think("first"))
    agent.step(provider, think("second"))
    assert provider.last.body == agent.last_request
    assert proxy.audit(2)[1]["decisions"][0]["reason"] == "thinking_bound_to_prefix"


def test_thinking_that_starts_late_stops_the_folds_and_keeps_the_earlier_ones(proxy, provider):
    agent = AGENTS["chat"](proxy, model=BOUND)
    for reply in (search("first"), search("second", FACT), think("third", "More."), think("fourth", "Yet more.")):
        agent.step(provider, reply)
    agent.ask()
    seen = provider.last.seen
    assert ["partial" in result for result in seen.results] == [True, False, False, False]
    assert len(seen.of("thinking")) == 2


def test_a_profile_in_the_config_overrides_the_table(claude, start, provider):
    agent = claude(start(one_route(provider, profiles=[{"match": "CLAUDE-*", "binds_thinking": False}])))
    agent.ask()
    assert provider.last.body == agent.last_request


def test_server_side_history_passes_through(proxy, provider):
    agent = AGENTS["responses"](proxy, previous_response_id="resp_1")
    agent.step(provider, search("first"))
    agent.ask()
    assert provider.last.body == agent.last_request
    assert proxy.audit(2)[1]["decisions"][0]["reason"] == "server_side_history"


def test_runs_that_open_alike_keep_their_own_tools(claude, start, provider):
    proxy = start(one_route(provider, "auto"))
    early = claude(proxy)
    early.step(provider, think("first"))
    teacher = claude(proxy, system="Another prompt.")
    for number in range(6):
        teacher.step(provider, think(f"q{number}"), results=[hits(f"q{number}", 200)])
    claude(proxy).step(provider, think("first", ""))
    assert "conclusion" in provider.last.seen.tools["search"]["properties"]
    early.ask()
    assert provider.last.seen.of("thinking") == ["About first."]


def test_a_record_among_the_searches_brings_no_cleared_result_back(claude, proxy, provider):
    agent, table = claude(proxy), str([{"flight": n, "price": 70 + n} for n in range(40)])
    agent.step(provider, think("first", ""))
    agent.step(provider, think("flights", FACT), results=[table])
    agent.step(provider, think("third", "More."))
    agent.ask()
    assert provider.last.seen.results == [CLEARED, table, hits("third")]
