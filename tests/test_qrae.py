"""QRAE's admission, with BM25 as the scorer so that each score can be foreseen."""

import json
import re

import pytest

from gistline.policies.admission import Pool
from tests.support.agents import ChatAgent, passage, search
from tests.support.servers import one_route
from tests.support.wire import Say

QRAE = {"type": "qrae", "scorer": "bm25"}


def found(*titles):
    return json.dumps([{"title": title, "text": passage(title)} for title in titles])


def shown(result):
    return [item["title"] for item in json.loads(result) if isinstance(item, dict)]


FIRST = found("alpha", "beta", "gamma", "delta")


@pytest.fixture
def proxy(start, provider):
    return start(one_route(provider, QRAE))


def test_half_are_admitted_and_the_rest_can_be_recalled(agent, provider, proxy):
    agent.step(provider, search("delta beta"), results=[FIRST])

    def recall(seen):
        return Say(calls=[("gistline_recall", {"id": re.search(r"(r[\d.]+) gamma", seen.results[0])[1]})])

    assert agent.step(provider, recall, Say("Done.")).text == "Done."
    first, recalled = provider.last.seen.results
    assert shown(first) == ["beta", "delta"] and "partial" in first and "alpha" in first
    assert json.loads(recalled) == json.loads(FIRST)[2]
    decision = proxy.audit(2)[1]["decisions"][0]
    assert (decision["action"], decision["left_out"], len(decision["scores"])) == ("evicted", [1, 3], 4)
    assert b"gistline" not in agent.bytes_received


def test_a_waiting_chunk_competes_again_and_joins_the_newest_result(agent, provider):
    agent.step(provider, search("delta beta"), results=[FIRST])
    agent.step(provider, search("gamma gamma kappa"), results=[found("beta", "delta", "kappa", "sigma")])
    before = provider.last.seen.results[0]
    agent.ask()
    first, second = provider.last.seen.results
    assert first == before and shown(second) == ["kappa", "gamma"]


def test_a_waiting_hit_that_is_found_again_is_scored_again(agent, provider):
    agent.step(provider, search("delta beta"), results=[FIRST])
    agent.step(provider, search("gamma"), results=[found("gamma", "kappa", "sigma", "beta")])
    agent.step(provider, search("gamma"), results=[found("gamma", "iota", "mu", "nu")])
    agent.ask()
    _, second, third = provider.last.seen.results
    assert "gamma" in shown(second) and re.search(r"shown earlier: r[\d.]+ gamma", third)


def test_where_recall_cannot_work_nothing_mentions_it(proxy, provider):
    agent = ChatAgent(proxy, n=2)
    agent.step(provider, search("delta beta"), results=[FIRST])
    agent.ask()
    assert "not shown" in provider.last.seen.text and "recall" not in provider.last.raw.decode()


@pytest.mark.parametrize(("follow_names", "second"), [(True, "Ghent (city)"), (False, "Bruges")])
def test_a_hit_that_the_best_one_names_is_admitted(start, provider, follow_names, second):
    agent = ChatAgent(start(one_route(provider, {**QRAE, "follow_names": follow_names})))
    texts = {"Bruges": "", "Leuven": "", "Ghent (city)": "", "Altarpiece": "It is kept in Ghent. "}
    result = json.dumps([{"title": title, "text": text + passage(0)} for title, text in texts.items()])
    agent.step(provider, search("altarpiece"), results=[result])
    agent.ask()
    assert shown(provider.last.seen.results[0]) == [second, "Altarpiece"]


def test_each_query_of_a_call_has_its_own_batch(make_agent, proxy, provider):
    agent = make_agent(proxy, tools=[("search", "Search.", {"queries": {"type": "array"}})])
    both = f"[{found('alpha', 'beta')}, {found('kappa', 'sigma')}]"
    agent.step(provider, Say(calls=[("search", {"queries": ["beta", "sigma"]})]), results=[both])
    agent.ask()
    assert [shown(json.dumps(hits)) for hits in json.loads(provider.last.seen.results[0])] == [["beta"], ["sigma"]]


def test_an_opened_page_is_left_whole(make_agent, proxy, provider):
    agent = make_agent(proxy, tools=[("visit", "Open a page.", {"url": {"type": "string"}})])
    page = "\n\n".join(map(passage, range(8)))
    agent.step(provider, Say(calls=[("visit", {"url": "https://example.org"})]), results=[page])
    agent.ask()
    assert provider.last.seen.results == [page] and list(provider.last.seen.tools) == ["visit"]


def test_a_text_agents_hits_are_evicted(make_agent, proxy, provider):
    agent = make_agent(proxy, tools=())
    agent.step(provider, Say("<search>delta beta</search>"))
    agent.hear(f"<information>{FIRST}</information>")
    agent.ask()
    assert shown(re.search("<information>(.*)</information>", provider.last.seen.text)[1]) == ["beta", "delta"]


def test_it_stacks_with_concise(make_agent, start, provider):
    agent = make_agent(start(one_route(provider, [QRAE, "concise"])))
    agent.step(provider, search("delta beta"), results=[FIRST])
    agent.step(provider, search("kappa mu", "Beta is a town."), results=[found("iota", "kappa", "mu", "nu")])
    assert shown(provider.last.seen.results[0]) == ["beta", "delta"]
    agent.ask()
    folded, newest = provider.last.seen.results
    assert "already read" in folded and shown(newest) == ["kappa", "mu"]


def test_decisions_outlive_a_restart_with_other_settings(start, provider):
    agent = ChatAgent(start(one_route(provider, QRAE)))
    agent.step(provider, search("delta beta"), results=[FIRST])
    twin = agent.fork()
    agent.ask()
    twin.proxy = start(one_route(provider, {**QRAE, "ratio": 0.25}))
    twin.ask()
    assert provider.last.raw == provider.received[-2].raw


def test_a_history_first_seen_in_mid_run_and_its_preview(proxy, provider):
    agent = ChatAgent(proxy, extra_headers={"x-gistline-policy": "passthrough"})
    for number in range(10):
        agent.step(provider, search(f"a{number} b{number}"), results=[found(*(f"{c}{number}" for c in "abcd"))])
    agent.fork().ask()
    request = json.loads(provider.last.raw)
    preview = proxy.http.post("/v1/preview", json=request).json()
    proxy.http.post("/v1/chat/completions", json=request)
    assert [len(shown(result)) for result in provider.last.seen.results] == [4] * 2 + [2] * 8
    assert preview["request"] == provider.last.body


def admit(pool, size, **scores):
    hits = [name.encode() for name in scores]
    pool.add(hits)
    batch = {key: scores.get(key.decode(), 0) for key in pool.batch(size, hits)}
    pool.record(batch.items())
    pool.admit(chosen := pool.choose(size, batch, hits))
    return b"".join(chosen).decode()


@pytest.mark.parametrize(("published", "expected"), [(True, ["ab", "", ""]), (False, ["ab", "cde", "fghi"])])
def test_the_safeguards_and_the_published_admission(published, expected):
    pool = Pool(0.5, published)
    weaker_search, small_pool = {"e": 2, "f": 1, "g": 1, "h": 1}, {"i": 9}
    admitted = [admit(pool, 4, a=9, b=8, c=7, d=7), admit(pool, 4, **weaker_search), admit(pool, 9, **small_pool)]
    assert admitted == expected


def test_scores_are_a_running_mean_and_the_least_scored_go_first():
    pool = Pool(0.5, published=True)
    assert admit(pool, 2, a=5, b=4) == "a"
    assert admit(pool, 2, c=1, b=8) == "b"  # a mean of 6 against 5
    pool.add([b"d", b"e"])
    assert pool.batch(2) == [b"d", b"e"]
