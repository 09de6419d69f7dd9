"""The compact first read, the governor and cache marks."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gistline.policies.compaction import compact
from gistline.proxy.cli import main
from tests.support.agents import AGENTS, ChatAgent, hits, passage, search
from tests.support.servers import Raw, one_route
from tests.support.wire import INPUT_TOKENS, Say
from tests.test_concise import FACT, fold_first_result
from tests.test_filters import json_values
from tests.test_qrae import QRAE
from tests.test_replay import recorded_run

CACHED = {"input": 2, "cache_read": 0.2, "cache_write": 2, "output": 8, "smallest_cached": 0}


def documents(*names):
    return [{"document": {"id": name, "text": passage(name, 4)}, "score": 0.5} for name in names]


def untabulated(value):
    if isinstance(value, list):
        return list(map(untabulated, value))
    if isinstance(value, dict) and list(value) == ["columns", "groups"]:
        return [untabulated({"columns": value["columns"], "rows": rows}) for rows in value["groups"]]
    if isinstance(value, dict) and list(value) == ["columns", "rows"]:
        return [
            row if isinstance(row, str) else dict(zip(value["columns"], untabulated(row), strict=True))
            for row in value["rows"]
        ]
    return {key: untabulated(item) for key, item in value.items()} if isinstance(value, dict) else value


like_objects = st.lists(
    st.fixed_dictionaries({"first key": st.integers(), "second key": st.lists(json_values, max_size=2)})
)


@given(like_objects | st.lists(like_objects, max_size=3))
def test_a_table_holds_what_the_list_did(items):
    def parsed(value):
        """Strings that hold JSON are unwrapped."""
        if isinstance(value, str) and '"' in value and value.lstrip()[:1] in "[{":
            try:
                return parsed(json.loads(value))
            except ValueError:
                return value
        if isinstance(value, dict):
            return {key: parsed(item) for key, item in value.items()}
        return list(map(parsed, value)) if isinstance(value, list) else value

    assert parsed(untabulated(json.loads(compact(json.dumps(items))))) == parsed(items)


@pytest.mark.parametrize("text", ['{"a": 1, "a": 2}', '["\\ud83d",   1]', "[" * 5000, "[1] A title", "plain"])
def test_what_cannot_be_written_again_stays(text):
    assert compact(text) == text


def test_the_lists_of_several_queries_share_their_columns():
    assert compact(json.dumps([documents(*"ab"), documents(*"cd")])).count("score") == 1


def test_escapes_go_and_numbers_keep_their_spelling():
    assert (
        compact(r'{"result": "{\"price\": 1.10, \"town\": \"Li\\u00e8ge\"}"}')
        == '{"result":{"price":1.10,"town":"Liège"}}'
    )


@pytest.mark.parametrize("closing", [r"\u003c/tool_response>", r"<\/tool_response>"])
def test_an_escaped_closing_tag_stays_escaped(closing):
    assert compact(f'{{"page":     "{closing}"}}') == f'{{"page":"{closing}"}}'


def test_a_pointer_never_fits_two_passages(agent, provider):
    near, far = (f"{passage(1)} It is {distance} km away. {passage(2)}" for distance in (5, 500))
    agent.step(provider, search("first"), results=[f"{near}\n{far}\n{passage(3, 4)}"])
    agent.step(provider, search("second", ""), results=[f"{far}\n{passage(3, 4)}\n{passage(4, 4)}"])
    agent.ask()
    assert provider.last.seen.results[1].startswith(f"{far}\n(as above: ")


def test_a_repeated_passage_is_left_out_only_while_its_copy_is_there(agent, provider):
    def copies():
        return provider.last.seen.text.count(passage("b", 4))

    agent.step(provider, search("first"), results=[json.dumps(documents(*"abc"))])
    agent.step(provider, search("second", ""), results=[json.dumps(documents(*"bde"))])
    agent.step(provider, search("third", FACT), results=[json.dumps(documents(*"def"))])
    assert copies() == 1 and "as above" in provider.last.seen.results[1]
    agent.ask()
    _, folded, newest = provider.last.seen.results
    assert "partial" in folded and passage("d", 4) in newest and copies() == 1


def test_a_result_that_others_point_to_folds_only_with_them(start, provider):
    agent = ChatAgent(start(one_route(provider, {"type": "concise", "mode": "two-stage"})))
    agent.step(provider, search("first"), results=[json.dumps(documents(*"abc"))])
    agent.step(provider, search("second"), results=[json.dumps(documents(*"bde"))])
    agent.step(provider, Raw(b"{}", 500), search("third"))

    def writer(seen):
        return Say(FACT if passage("a", 4) in seen.text else "")

    agent.step(provider, writer, writer, Say("Done."))
    first, second, _ = provider.last.seen.results
    assert passage("b", 4) in first and "as above" in second


def decisions(record, policy="governor"):
    return [(found["action"], found.get("reason")) for found in record["decisions"] if found["policy"] == policy]


def run(agent, provider, sizes):
    for number, size in enumerate(sizes):

        def reply(seen, number=number):
            return search(f"q{number}", FACT if "conclusion" in seen.tools["search"]["properties"] else None)

        agent.step(provider, reply, results=[hits(f"q{number}", size)])
    agent.ask()


@pytest.mark.parametrize(("size", "is_folded"), [(3, False), (60, True)])
def test_auto_folds_a_priced_model_only_where_it_pays(make_agent, start, provider, size, is_folded):
    agent = make_agent(proxy := start(one_route(provider, "auto", prices={"test-model": CACHED})))
    run(agent, provider, [size] * 3)
    assert ("partial" in provider.last.seen.results[0]) == is_folded
    assert (provider.last.body == agent.last_request) != is_folded
    expected = ("started", "pays") if is_folded else ("not_asked", "would_not_pay")
    assert decisions(proxy.audit(4)[1]) == [expected]


@pytest.mark.parametrize(
    ("policy", "prices"),
    [("auto", {}), ("concise", {"test-model": CACHED}), ("auto", {"test-model": {**CACHED, "context_window": 500}})],
)
def test_it_folds_regardless_with_no_price_when_told_to_or_near_the_window(start, provider, policy, prices):
    run(ChatAgent(start(one_route(provider, policy, prices=prices))), provider, [3] * 3)
    assert "partial" in provider.last.seen.results[0]


def test_it_learns_across_credentials_that_runs_are_short(start, provider):
    proxy = start(one_route(provider, "auto", prices={"test-model": CACHED}))
    for number in range(20):
        run(ChatAgent(proxy, key=f"sk-{number}"), provider, [25])
    first, *_, last = (decisions(record) for record in proxy.audit(40)[1::2])
    assert (first, last) == ([("started", "pays")], [("not_asked", "would_not_pay")])


def test_once_runs_have_proved_long_the_tools_change_before_anything_is_cached(start, provider):
    proxy = start(one_route(provider, "auto", prices={"test-model": CACHED}))
    tool_sets = []
    for number in range(3):
        provider.reset()
        agent = ChatAgent(proxy, key=f"sk-{number}")
        agent.history[-1]["content"] += passage("brief", 30)
        run(agent, provider, [40] * 5)
        assert "partial" in provider.last.seen.results[0]
        tool_sets.append(len({json.dumps(received.body["tools"]) for received in provider.received}))
        proxy.audit(6 * (number + 1))
    assert (tool_sets[0], tool_sets[-1]) == (2, 1)


def test_an_opening_that_other_runs_cached_is_no_saving(start, provider):
    proxy = start(one_route(provider, prices={"claude-opus-5-5": CACHED}))
    usage = {"input_tokens": 100, "cache_read_input_tokens": 4900}
    provider.will(
        Raw(json.dumps({"type": "message", "content": [], "stop_reason": "end_turn", "usage": usage}).encode())
    )
    AGENTS["messages"](
        proxy, model="claude-opus-5-5", system=passage("brief", 300), cache_control={"type": "ephemeral"}
    ).ask()
    (record,) = proxy.audit(1)
    assert record["input_tokens_sent"] > record["input_tokens_original"]
    assert record["cost_original"] < record["cost_actual"]


def test_a_claude_client_that_marks_only_its_system_prompt_is_priced_so(start, provider):
    proxy = start(one_route(provider, prices={"claude-sonnet-4-6": CACHED}))
    system = [{"type": "text", "text": "Research.", "cache_control": {"type": "ephemeral"}}]
    agent = AGENTS["messages"](proxy, model="claude-sonnet-4-6", system=system)
    fold_first_result(agent, provider)
    agent.ask()
    record = proxy.audit(3)[2]
    at_the_input_price = INPUT_TOKENS * record["input_tokens_original"] / record["input_tokens_sent"] * 2 / 1e6
    assert record["cost_original"] > at_the_input_price


def test_a_client_that_trims_the_step_where_asking_began_keeps_its_folds(start, provider):
    agent = ChatAgent(start(one_route(provider, "auto", prices={"test-model": CACHED})))
    run(agent, provider, [60] * 4)
    del agent.history[-1], agent.history[:3]
    tools = provider.last.seen.tools
    agent.ask()
    assert provider.last.seen.tools == tools and "partial" in provider.last.seen.results[0]


def test_a_result_that_is_kept_longer_points_to_none_of_its_step(start, provider):
    agent = ChatAgent(start(one_route(provider, {"type": "concise", "keep_last": 1})))
    both = Say(calls=[("search", {"query": query}) for query in "ab"])
    agent.step(provider, both, results=[json.dumps(documents(*names)) for names in ("abc", "cde")])
    agent.step(provider, search("next", FACT))
    first_read = provider.last.seen.results[1]
    agent.ask()
    assert "partial" in provider.last.seen.results[0] and provider.last.seen.results[1] == first_read


@pytest.mark.parametrize(("argument", "is_folded"), [("name", True), ("url", False)])
def test_links_that_a_stub_must_keep_are_no_saving(start, provider, argument, is_folded):
    tools = [("search", "", {"query": {"type": "string"}}), ("open", "", {argument: {"type": "string"}})]
    agent = ChatAgent(start(one_route(provider, "auto", prices={"test-model": CACHED})), tools=tools)
    links = (f"{n}. Page {n} https://example.org/{'path/' * 60}{n}\n{passage(n, 1)}" for n in range(1, 21))
    agent.step(provider, search("first"), results=["\n\n".join(links)])
    agent.ask()
    assert ("conclusion" in provider.last.seen.tools["search"]["properties"]) == is_folded


def marks(body, field):
    return [at for at, item in enumerate(body.get("messages") or body["input"]) if field in json.dumps(item)]


@pytest.mark.parametrize("dialect", ["chat", "responses"])
def test_openais_mark_is_on_the_last_folded_result(proxy, provider, dialect):
    agent = AGENTS[dialect](proxy, model="gpt-6-luna")
    fold_first_result(agent, provider)
    agent.ask()
    body = provider.last.body
    (at,) = marks(body, "prompt_cache_breakpoint")
    assert "partial" in json.dumps((body.get("messages") or body["input"])[at])
    assert body["prompt_cache_options"] == {"mode": "explicit"}


@pytest.mark.parametrize(("own", "expected"), [(0, [3]), (1, [3, 4]), (4, [4])])
def test_anthropics_mark_is_before_the_newest_results_if_there_is_room(proxy, provider, own, expected):
    agent, long = AGENTS["messages"](proxy, model="claude-sonnet-4-6"), {"type": "ephemeral", "ttl": "1h"}
    fold_first_result(agent, provider)
    agent.history[-1]["content"] += [{"type": "text", "text": "Go on.", "cache_control": long}] * own
    agent.ask()
    assert marks(provider.last.body, "cache_control") == expected
    assert ("1h" in json.dumps(provider.last.body["messages"][3])) == (own == 1)


def test_selection_within_a_long_page_can_be_turned_on(make_agent, start, provider):
    tools = [("visit", "Open a page.", {"url": {"type": "string"}, "goal": {"type": "string"}})]
    agent = make_agent(start(one_route(provider, {**QRAE, "pages": True})), tools=tools)
    page = "\n\n".join([*map(passage, range(7)), f"The lighthouse was lit in 1802. {passage(8)}"])
    agent.step(provider, Say(calls=[("visit", {"url": "https://example.org", "goal": "lighthouse"})]), results=[page])
    agent.ask()
    (result,) = provider.last.seen.results
    assert "lit in 1802" in result and "not shown" in result and len(result) < len(page)


def test_replay_compares_bills_and_counts_evidence(tmp_path, capsys):
    recording = recorded_run(8)
    recording["messages"][-1]["content"] = "See https://example.org/q0/3 and https://example.org/q7/1."
    (tmp_path / "runs.jsonl").write_text(json.dumps(recording))
    policies = ["--policy", "passthrough", "--policy", "{type: concise}"]
    assert main(["replay", str(tmp_path / "runs.jsonl"), "--json", "--price", "2,2,2,8", *policies]) == 0
    direct, folded = json.loads(capsys.readouterr().out)["files"]
    assert direct["cost_actual"] == pytest.approx(direct["cost_original"]) and direct["evidence"] == {"in_prompt": 2}
    assert folded["bill_saved"] > 0.4 and folded["evidence"] == {"in_prompt": 1, "by_recall": 1}


def test_eval_compares_routes_with_the_direct_run(start, provider, tmp_path, capsys):
    config = one_route(provider)
    config["routes"].append({"name": "writer", "upstream": "main", "policy": {"type": "concise", "mode": "two-stage"}})
    proxy = start(config)
    paragraphs = [{"title": f"Town {n}", "text": passage(n)} for n in range(40)]
    questions = [{"question": f"Which river, {n}?", "answer": "Scheldt", "paragraphs": paragraphs} for n in range(3)]
    (tmp_path / "questions.json").write_text(json.dumps(questions))

    def model(seen):
        if not seen.tools:
            return Say(FACT)
        conclusion = FACT if "conclusion" in seen.tools["search"]["properties"] else None
        return search("river", conclusion) if len(seen.results) < 4 else Say("The Scheldt")

    provider.model = model
    provider.will(Raw(b"{}", 429, headers={"retry-after": "0"}))
    options = ["-c", str(proxy.config_path), "--model", "m", "--route", "research", "--route", "writer", "--json"]
    assert main(["eval", str(tmp_path / "questions.json"), *options]) == 0
    direct, routed, written = json.loads(capsys.readouterr().out)["ways"].values()
    assert direct["em"]["mean"] == routed["em"]["mean"] == 1 and routed["steps"]["mean"] == 5
    assert routed["input_tokens"]["difference_interval"][1] < 0 and "bill" not in routed
    assert written["conclusions_usable"]["mean"] == routed["conclusions_usable"]["mean"] == 3
