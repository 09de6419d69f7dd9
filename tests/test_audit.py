import json

import pytest

from gistline.adapters.tokens import encoding
from tests.support.agents import ChatAgent, search
from tests.support.servers import one_route
from tests.test_concise import fold_first_result, recall
from tests.test_relay import CHAT, HELLO


def count_at_upstream(seen):
    return len(encoding().encode_ordinary(seen.text + json.dumps(seen.tools))) + 4 * len(seen.turns)


def test_totals_agree_with_a_count_at_the_upstream(agent, proxy, provider):
    originals = []
    for number in range(8):
        hidden = [recall] if number == 5 else []
        agent.step(provider, *hidden, search(f"q{number}", f"Fact {number}." if number else None))
        originals.append(agent.last_seen)
    records = proxy.audit(8)
    logged = sum(r["input_tokens_sent"] for r in records) / sum(r["input_tokens_original"] for r in records)
    counted = sum(count_at_upstream(r.seen) for r in provider.received) / sum(map(count_at_upstream, originals))
    assert logged == pytest.approx(counted, abs=0.02) and logged < 0.75
    assert len({record["conversation_id"] for record in records}) == 1
    assert records[1]["input_tokens_sent"] > records[1]["input_tokens_original"]
    assert records[1]["output_tokens_added"] > 0 and records[1]["cost_actual"] is None


def test_the_log_holds_no_text_or_key_unless_bodies_are_on(start, provider):
    for bodies in (False, True):
        proxy = start(one_route(provider, audit={"path": "audit.jsonl", "bodies": bodies}), folder=str(bodies))
        fold_first_result(ChatAgent(proxy), provider)
        log = json.dumps(proxy.audit(2))
        assert ("painter" in log) == bodies and "sk-test" not in log


def test_costs_use_the_users_prices_then_the_table(start, provider):
    proxy = start(one_route(provider, prices={"m": {"input": 2, "output": 10}}))
    proxy.http.post(CHAT, json=HELLO)
    proxy.http.post(CHAT, json={**HELLO, "model": "gpt-4o"})
    own, listed = proxy.audit(2)
    assert own["cost_actual"] == own["cost_original"] == pytest.approx((100 * 2 + 10 * 10) / 1e6)
    assert listed["cost_actual"] == pytest.approx((100 * 2.5 + 10 * 10) / 1e6)


def test_missing_usage_is_estimated_and_never_asked_for(proxy, provider):
    proxy.http.post(CHAT, json={**HELLO, "stream": True})
    (record,) = proxy.audit(1)
    assert "stream_options" not in provider.last.body
    assert record["usage_estimated"] and record["usage"]["output"] == 2
