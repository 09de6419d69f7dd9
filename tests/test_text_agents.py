"""Rewrite scenarios for agents that call tools in text."""

import re

import pytest

from tests.support.agents import ChatAgent, hits, search
from tests.support.wire import Say

FACT = "The painter was born in Ghent."
PROTOCOLS = {
    "react": ("Thought: Look it up.\nAction: search[{}]", "Observation: {}"),
    "tongyi": (
        '<tool_call>{{"name": "search", "arguments": {{"query": "{}"}}}}</tool_call>',
        "<tool_response>\n{}\n</tool_response>",
    ),
    "search-r1": ("<think>Hm.</think>\n<search>{}</search>", "Mind this. <information>{}</information> And this."),
    "r1-searcher": ("<|begin_of_query|>{}<|end_of_query|>", "<|begin_of_documents|>\n{}\n<|end_of_documents|>"),
    "code": ("<code>\nprint(web_search(query='{}'))\n</code>", "Observation:\nExecution logs:\n{}"),
}


@pytest.fixture
def agent(make_agent, proxy):
    return make_agent(proxy, tools=())


def act(agent, provider, query, before="", protocol="react"):
    action, observation = PROTOCOLS[protocol]
    turn = agent.step(provider, Say(before + action.format(query)))
    agent.hear(observation.format(hits(query)))
    assert turn.text == action.format(query)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_only_the_span_is_folded(agent, provider, protocol):
    act(agent, provider, "first", protocol=protocol)
    act(agent, provider, "second", f"\n<conclusion>{FACT}</conclusion>\n", protocol)
    agent.step(provider, Say("<conclusion>More.</conclusion> Done."))
    seen = provider.last.seen
    before, after = PROTOCOLS[protocol][1].replace("Execution logs:\n", "").split("{}")
    assert re.match(re.escape(before) + r"Result r\d{6} \(partial\)[^.]*\." + re.escape(after), seen.of("user")[1])
    assert hits("second") in seen.of("user")[2]
    assert f"<conclusion>{FACT}</conclusion>" in seen.of("assistant")[1].rpartition("</think>")[2]
    assert seen.text.count("<recall>") == 1 and not seen.tools
    assert seen.of("system") == [agent.system]
    assert b"onclusion" not in agent.bytes_received


def test_the_recall_tag_is_served(agent, provider):
    act(agent, provider, "first")
    act(agent, provider, "second", f"<conclusion>{FACT}</conclusion>")

    def recall(seen):
        return Say(f"<recall>{re.search(r'r[0-9]{6}', seen.text)[0]}</recall> I guess the Seine.")

    assert agent.step(provider, recall, Say("The Scheldt.")).text == "The Scheldt."
    assert hits("first") in provider.last.seen.of("user")[-1]


def test_a_tag_that_never_closes_does_not_swallow_the_action(agent, provider):
    act(agent, provider, "first")
    act(agent, provider, "second", f"<conclusion>{FACT}\n")
    agent.step(provider, Say("Done."))
    assert hits("first") in provider.last.seen.text


def test_a_stop_string_inside_the_conclusion_does_not_end_the_run(proxy, provider):
    agent = ChatAgent(proxy, stream=True, tools=(), stop=["Observation:"])
    act(agent, provider, "first")
    replies = Say("<conclusion>The Observation: Ghent.</conclusion>Action: search[x]"), Say("Action: search[x]")
    assert agent.step(provider, *replies).text == "Action: search[x]"
    assert provider.last.body["stop"] == ["Observation:"] and "<conclusion>" not in provider.last.seen.text


def test_shell_output_and_pasted_text_are_not_results(agent, provider):
    agent.step(provider, Say("Action: bash\nAction Input: cat notes.txt"))
    agent.hear(f"Observation: {hits('notes')}")
    agent.step(provider, Say("What else did you see?"))
    agent.hear(f"Observation: {hits('mine')}")
    agent.ask()
    assert "<conclusion>" not in provider.last.seen.text


def test_the_users_own_words_stay(agent, provider):
    agent.step(provider, Say("Action: search[first]"))
    agent.hear(f"Observation: {hits('first')}\n\nBy the way:\n- answer in Dutch\n- be brief")
    act(agent, provider, "second", f"<conclusion>{FACT}</conclusion>")
    agent.step(provider, Say("<conclusion>More.</conclusion>Anything else?"))
    agent.hear(f"Proofread this: <information>{hits('mine')}</information>")
    agent.step(provider, Say("<conclusion>Read.</conclusion>Done."))
    agent.hear("Put your verdict in <conclusion> tags.")
    assert agent.step(provider, Say("<conclusion>Fine.</conclusion>")).text == "<conclusion>Fine.</conclusion>"
    text = provider.last.seen.text
    assert "answer in Dutch" in text and hits("mine") in text and hits("first") not in text


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("Final Answer: <conclusion>Ghent.</conclusion>", "Final Answer: Ghent."),
        ("<intro>Rivers.</intro>\n<conclusion>Ghent.</conclusion>",) * 2,
        ("Final Answer: <precision>0.9</precision><recall>0.8</recall> in all",) * 2,
        ("Final Answer: Ghent\n<conclusion>Notes.</conclusion>", "Final Answer: Ghent\n"),
        ("Notes: <conclusion>Notes.</conclusion>\nFinal Answer: Ghent", "Notes: Final Answer: Ghent"),
        ("<search>x</search><conclusion>Notes.</conclusion>", "<search>x</search>"),
    ],
)
def test_a_tag_that_is_part_of_the_answer_is_not_lost(agent, provider, written, shown):
    act(agent, provider, "first")
    assert agent.step(provider, Say(written)).text == shown


def test_tags_in_the_thinking_are_drafts(agent, provider):
    act(agent, provider, "first")
    draft = "<think>Perhaps <conclusion>Paris.</conclusion> or <recall>r123456</recall> no.</think>"
    assert agent.step(provider, Say(f"{draft}<conclusion>{FACT}</conclusion>Action: search[x]")).text.endswith("[x]")
    agent.hear("Observation: nothing")
    agent.ask()
    assert FACT in provider.last.seen.text and "Paris" not in provider.last.seen.text


def test_a_framework_that_renders_calls_as_text_still_gets_its_folds(proxy, provider):
    agent = ChatAgent(proxy)
    for query, conclusion in [("first", None), ("second", FACT)]:
        provider.will(search(query, conclusion))
        agent.ask()
        rendered = f"Calling tools:\n[{{'function': {{'name': 'search', 'arguments': {{'query': '{query}'}}}}}}]"
        agent.history[-1] = {"role": "assistant", "content": [{"type": "text", "text": rendered}]}
        agent.hear([{"type": "text", "text": f"Observation:\n{hits(query)}"}])
    agent.ask()
    assert provider.last.seen.of("user")[1].endswith(FACT) and hits("first") not in provider.last.seen.text
