"""The report, `inspect` and the metrics, against logs that a proxy wrote and logs written by hand."""

import csv
import gzip
import io
import json
import tracemalloc

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from gistline.proxy.cli import main
from gistline.proxy.reporting import summary
from tests.support.agents import ChatAgent, hits, search
from tests.support.servers import Raw, one_route, wait_for
from tests.support.wire import Say
from tests.test_concise import fold_first_result, recall
from tests.test_relay import CHAT, HELLO

HOSTILE = '=1+1 <img src=x onerror=alert(1)> [red]\x1b[2J"\\\n'


def record(original=1000, sent=400, **fields):
    return {
        "version": 1,
        "time": "2027-01-04T10:00:00.000+00:00",
        "conversation_id": "c1",
        "route": "research",
        "policy": "concise",
        "model": "m",
        "status": 200,
        "input_tokens_original": original,
        "input_tokens_sent": sent,
        "cost_original": original / 1000,
        "cost_actual": sent / 1000,
        **fields,
    }


def lines(*records):
    return "".join(json.dumps(item, separators=(",", ":")) + "\n" for item in records).encode()


@pytest.fixture
def log(tmp_path):
    return tmp_path / "audit.jsonl"


@pytest.fixture
def run(capsys):
    def run(*arguments, status=0):
        assert main(list(map(str, arguments))) == status
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return run


@pytest.fixture
def report(run):
    return lambda *arguments: json.loads(run("report", "--json", *arguments))


def scrape(proxy):
    families = text_string_to_metric_families(proxy.http.get("/metrics").text)
    return [sample for family in families for sample in family.samples]


def metric(proxy, name):
    return sum(sample.value for sample in scrape(proxy) if sample.name == f"gistline_{name}_total")


def test_report_dashboard_and_metrics_agree_with_the_log(start, provider, report):
    proxy = start(one_route(provider), "--workers", "2", process=True)
    agent = ChatAgent(proxy)
    for number in range(8):
        agent.step(provider, *[recall] * (number == 5), search(f"q{number}", f"Fact {number}." if number else None))
    for _ in range(20):
        proxy.http.post(CHAT, json={**HELLO, "model": "gpt-4o"}, headers={"connection": "close"})
    provider.will(Raw(b"{}", 500))
    proxy.http.post(CHAT, json=HELLO)
    served = [line for line in proxy.audit(29) if line["status"] == 200]
    wait_for(lambda: metric(proxy, "responses") == 29)

    real, page = report(proxy.folder)["real"], proxy.http.get("/dashboard/data").json()["real"]
    assert page == real
    for name in ("input_tokens_original", "input_tokens_sent", "output_tokens_added"):
        assert real["totals"][name] == metric(proxy, name) == sum(line[name] for line in served) > 0
    paid = sum(line["cost_actual"] or 0 for line in served)
    assert real["totals"]["cost_actual"] == pytest.approx(paid) == metric(proxy, "cost_actual_dollars")
    assert (real["totals"]["failed_requests"], real["totals"]["unpriced_requests"]) == (1, 8)
    assert real["results"]["recalled"] == 1 and real["results"]["fates"]["folded"] == 6
    assert real["conclusions"]["usable_rate"] == 1
    assert wait_for(lambda: "turn 8" in proxy.log.read_text()) and "painter" not in proxy.log.read_text()


def test_each_kind_of_record_counts_where_it_belongs(log, report, run):
    estimate = {"input_tokens_sent": 100, "cost_original": 1, "cost_actual": 0.25, "decisions": []}
    log.write_bytes(
        lines(
            record(1000, 900, input_tokens_cleared=500),
            record(100, 150, conversation_id="loses"),
            record(1000, 500, cost_original=None),
            record(9000, 1000, status=502),
            record(9000, 0, error="unfinished_reply"),
            record(1000, 1000, conversation_id="s", arm="shadow", estimate=estimate),
            record(10, 5000, conversation_id="t", policy="thinkqe"),
        )
    )
    found = report(log)
    expected = {"tokens_saved": 1050, "cost_saved": 0.05, "tokens_lost": 50, "unpriced_requests": 1}
    expected |= {"failed_requests": 2, "cost_of_failed": 1, "conversations": 3, "conversations_with_loss": 1}
    assert {name: found["real"]["totals"][name] for name in expected} == pytest.approx(expected)
    assert [(row["name"], row["tokens_saved"]) for row in found["real"]["largest_losses"]] == [("loses", -50)]
    assert (found["estimate"]["totals"]["tokens_saved"], found["estimate"]["totals"]["cost_saved"]) == (900, 0.75)
    assert (found["spend"]["totals"]["cost_actual"], found["spend"]["totals"]["tokens_saved"]) == (5, None)
    text = run("report", log)
    assert "Saved 1,050 of 3,100" in text and "Estimated savings by route" in text and "Spent on ThinkQE" in text


def test_a_rewrite_that_failed_midway_shows_its_cost(log, run):
    log.write_bytes(lines(record(10, 7000, policy="thinkqe", status=499, error="client_left")))
    assert "$7.00" in run("report", log)


def test_a_shadow_route_has_estimates_and_no_savings(start, provider, report, run):
    config = one_route(provider)
    config["routes"][0]["shadow"] = True
    proxy = start(config)
    agent = ChatAgent(proxy)
    for number in range(6):
        agent.step(provider, search(f"q{number}"))
        logged = proxy.audit(number + 1)
    found, sent = report(proxy.folder), sum(line["estimate"]["input_tokens_sent"] for line in logged)
    assert found["real"]["totals"]["tokens_saved"] == 0 < found["estimate"]["totals"]["tokens_saved"]
    assert found["estimate"]["totals"]["input_tokens_sent"] == sent == metric(proxy, "estimated_input_tokens_sent")
    assert "200 estimate" in run("inspect", "last", proxy.folder)


def test_the_control_group_is_compared_by_real_bill_and_steps(log, report):
    runs = {"a": ("live", 3, 400), "b": ("live", 5, 400), "c": ("control", 3, 1000)}
    log.write_bytes(
        lines(
            *(record(1000, sent, conversation_id=id, arm=arm) for id, (arm, n, sent) in runs.items() for _ in range(n))
        )
        + lines(record(route="other"))
        + lines(*(record(1000, 1000, conversation_id="twice", arm="control", turn=n) for n in (1, 2, 3) * 2))
    )
    control, live = report(log)["real"]["control"]
    assert (control["steps"], control["bill"]["mean"]) == ({"mean": 3, "margin": 0}, 3)
    assert (live["steps"], live["bill"]["mean"]) == (pytest.approx({"mean": 4, "margin": 1.96}), pytest.approx(1.6))


def test_the_suggested_line_includes_the_tool(start, provider, report):
    def converse(policy, folder):
        proxy = start(one_route(provider, policy), folder=folder)
        agent = ChatAgent(proxy, tools=[("read_file", "Reads.", {"path": {"type": "string"}})])
        for name in "abcd":
            conclusion = {"conclusion": "A fact."} if folder == "after" and name != "a" else {}
            agent.step(provider, Say(calls=[("read_file", {**conclusion, "path": name})]), results=[hits(name)])
        proxy.audit(4)
        return report(proxy.folder)["real"]

    (tool,) = converse("concise", "before")["tools_left_alone"]
    assert (tool["tool"], tool["reason"], tool["results"]) == ("read_file", "not_retrieval", 3)
    after = converse({"type": "concise", **yaml.safe_load(tool["yaml"])}, "after")
    assert after["results"]["hidden"] == 2 and not after["tools_left_alone"]


def test_damaged_lines_lose_no_other_record(log, report):
    good = lines(record(unknown={"field": [1]}))
    damaged = [b"\xef\xbb\xbf", good, b"\n \n", good.replace(b"\n", b"\r\n"), good[:50], b"\n", good[:70], good]
    log.write_bytes(b"".join([*damaged, b"\xff\x00\n[1]\n{}\n", lines(record(time="today")), good, good[:-9]]))
    found = report(log)
    assert (found["records"], found["skipped_lines"], found["real"]["totals"]["tokens_saved"]) == (4, 6, 2400)


def test_rotated_files_and_replicas_are_each_read_once(tmp_path, log, report):
    log.write_bytes(lines(record()))
    (tmp_path / "audit.jsonl.20270101T000000.000000Z").write_bytes(lines(record()))
    (tmp_path / "audit.jsonl.20270102T000000.000000Z.gz").write_bytes(gzip.compress(lines(record())))
    (tmp_path / "replica.jsonl").write_bytes(lines(record()))
    assert report(log)["records"] == 3
    for arguments in ([tmp_path], [log, *tmp_path.glob("*.jsonl*")]):
        totals = report(*arguments)["real"]["totals"]
        assert (totals["requests"], totals["conversations"]) == (4, 1)


def test_a_time_range_is_in_utc_and_includes_its_last_day(log, report):
    times = ["2020-01-01T23:59:59Z", "2020-01-02T00:00:00Z", "2020-01-04T01:00:00+02:00", "2020-01-04T00:00:00Z"]
    log.write_bytes(lines(*(record(time=time) for time in times)))
    days = report(log, "--since", "2020-01-02", "--until", "2020-01-03")["real"]["by_day"]
    assert [(day["name"], day["requests"]) for day in days] == [("2020-01-02", 1), ("2020-01-03", 1)]
    assert report(log, "--since", "7d")["real"]["totals"]["requests"] == 0


def test_mistakes_are_explained(log, run):
    assert "no such audit log" in run("report", log, status=1)
    log.write_bytes(b"")
    assert "no requests yet" in run("report", log)
    log.write_text("time,model\n", encoding="utf-16")
    assert "no line is an audit record" in run("report", log, status=1)
    log.write_bytes(lines(record(), record(conversation_id="c2")))
    assert "Give more of the id" in run("inspect", "c", log, status=1)
    assert "bodies: true" in run("inspect", "c1", log, "--diff", status=1)
    log.write_bytes(lines(record(0, 0, conversation_id=None, request_id="abc", status=401, error="bad_key")))
    assert "(401 bad_key) is part of no conversation" in run("inspect", "abc", log, status=1)
    assert "No conversation saved or lost" in run("report", log, "--by", "conversation")


def test_inspect_keeps_apart_two_routes_that_were_asked_the_same(log, run):
    kept = {"action": "kept", "reason": "unread", "result": "r1"}
    log.write_bytes(lines(*(record(turn=1, route=route, decisions=[kept]) for route in ("one", "two"))))
    _, one, two = run("inspect", "c1", log).split("Conversation c1: route ")
    assert one.startswith("one") and two.startswith("two") and "runs opened" not in one + two
    assert one.count("kept: unread") == two.count("kept: unread") == 1


def test_names_stay_text_in_the_terminal_and_in_csv(log, run):
    kept = {"action": "kept", "reason": "not_prose", "result": "r1", "tool": HOSTILE, "tokens": 900}
    log.write_bytes(lines(record(100, 150, model=HOSTILE, decisions=[kept])))
    for text in (run("report", log), run("inspect", "c1", log)):
        assert "[red]\\x1b[2J" in text and "\x1b" not in text
    for by, column in (("model", "name"), ("conversation", "model")):
        (row,) = csv.DictReader(io.StringIO(run("report", log, "--csv", "--by", by)))
        assert row[column].startswith("'=1+1") and row["tokens_saved"] == "-50"


def test_metric_labels_are_bounded_and_apps_share_none(start, provider, proxy):
    other = start(one_route(provider), folder="other")
    for model in [HOSTILE, *map(str, range(60))]:
        proxy.http.post(CHAT, json={**HELLO, "model": model})
    wait_for(lambda: metric(proxy, "requests") == 61)
    models = {sample.labels["model"] for sample in scrape(proxy) if "model" in sample.labels}
    assert len(models) == 51 and {HOSTILE, "(other)"} <= models
    assert metric(other, "requests") == 0


def test_memory_does_not_grow_with_the_log(log, report, monkeypatch):
    monkeypatch.setattr(summary, "OPEN_CONVERSATIONS", 100)
    peaks = []
    for count in (2000, 10_000):
        kept = ({"action": "kept", "result": f"r{n}"} for n in range(count))
        log.write_bytes(lines(*(record(conversation_id=d["result"], model=d["result"], decisions=[d]) for d in kept)))
        tracemalloc.start()
        assert report(log)["real"]["results"]["fates"]["kept"] == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


def test_inspect_shows_each_fate_and_text_only_when_asked(start, provider, run):
    proxy = start(one_route(provider, audit={"path": "audit.jsonl", "bodies": True}))
    fold_first_result(agent := ChatAgent(proxy), provider)
    agent.step(provider, search("third", "Another fact."))
    agent.step(provider, Say("Done."))
    request = proxy.audit(4)[0]["request_id"]
    turns = json.loads(run("inspect", request, "-c", proxy.config_path, "--json"))["turns"]
    assert [[d["action"] for d in turn["decisions"]].count("folded") for turn in turns] == [0, 0, 1, 1]
    assert "kept: unread" in (text := run("inspect", "last", proxy.folder)) and "example.org" not in text
    changes = run("inspect", "last", proxy.folder, "--diff", "--turn", 3).splitlines()
    assert any(line.startswith("-") and "example.org/first/2" in line for line in changes)
    assert any(line.startswith("+") and "Ghent" in line for line in changes)
