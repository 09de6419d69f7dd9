"""The scripted provider enforces the real ones' rules. Without these tests, a lax one would hide the proxy's faults."""

import pytest

from tests.support.agents import SEARCH, ChatAgent, MessagesAgent, ResponsesAgent, hits, search
from tests.support.wire import Say
from tests.support.wire.messages import CONTEXT_BETA
from tests.support.wire.signatures import BINDING_BETA

BOUND = "claude-opus-5-5"
streamed_or_not = pytest.mark.parametrize("stream", [False, True])


def think_twice(agent, provider):
    for query in ("first", "second"):
        agent.step(provider, search(query, thinking=f"Try {query}.", text="Looking."))
    return agent


def assert_refused(agent, provider, words):
    with pytest.raises(Exception, match=words):
        agent.ask()
    provider.refusals.clear()


def test_a_careful_agent_is_accepted_and_a_lost_result_is_not(make_agent, provider):
    agent = think_twice(make_agent(provider, model=BOUND), provider)
    agent.step(provider, Say(calls=[("search", {"query": "a"}), ("search", {"query": "b"})], call_id="call_0"))
    assert agent.fork().step(provider, Say("The Sch", cut_off=True)).text == "The Sch"
    assert provider.last.seen.of("thinking") == ["Try first.", "Try second."]
    assert provider.last.seen.results == [hits(query) for query in ("first", "second", "a", "b")]
    agent.history.pop()
    assert_refused(agent, provider, "tool")


@pytest.mark.parametrize("kind", [ChatAgent, MessagesAgent])
def test_bound_thinking_refuses_another_prefix(kind, provider):
    agent = think_twice(kind(provider, model=BOUND), provider)
    system, tools, question = agent.fork(), agent.fork(), agent.fork()
    system.system, tools.tools, question.history[0]["content"] = "Other.", [SEARCH, ("open", "Open.", {})], "Why?"
    for edited in (system, tools, question):
        assert_refused(edited, provider, "bound to a different conversation")


@streamed_or_not
def test_drop_block_drops_only_what_follows_the_edit(stream, provider):
    thinking = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    agent = think_twice(MessagesAgent(provider, stream, model=BOUND, betas=[BINDING_BETA], thinking=thinking), provider)
    agent.history[2]["content"][0]["content"] = "Shortened."
    agent.ask()
    assert provider.last.seen.of("thinking") == ["Try first."]
    assert [dropped.path for dropped in agent.reply.input_transformations] == ["messages.3.content.0"]


@streamed_or_not
def test_context_editing_keeps_bound_thinking(stream, provider):
    one = {"type": "tool_uses", "value": 1}
    editing = {"edits": [{"type": "clear_tool_uses_20250919", "trigger": one, "keep": one}]}
    agent = MessagesAgent(provider, stream, model=BOUND, betas=[CONTEXT_BETA], context_management=editing)
    think_twice(agent, provider).ask()
    assert provider.last.seen.results == ["[cleared]", hits("second")] and len(provider.last.seen.of("thinking")) == 2
    assert agent.reply.context_management.applied_edits[0].cleared_tool_uses == 1


@pytest.mark.parametrize(("lost", "words"), [(1, "required 'reasoning' item"), (2, "required following item")])
def test_a_reasoning_item_and_its_message_need_each_other(provider, lost, words):
    agent = think_twice(ResponsesAgent(provider), provider)
    del agent.history[lost]
    assert_refused(agent, provider, words)


@streamed_or_not
def test_deepseek_and_gemini_need_their_reasoning_state(stream, provider):
    deepseek, gemini = (
        think_twice(ChatAgent(provider, stream, model=name), provider) for name in ("deepseek", "gemini")
    )
    del deepseek.history[1]["reasoning_content"], gemini.history[1]["tool_calls"][0]["extra_content"]
    assert_refused(deepseek, provider, "reasoning_content")
    assert_refused(gemini, provider, "thought_signature")
