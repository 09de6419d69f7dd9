import json

import pytest
import yaml

from gistline.proxy.cli import main
from tests.support.agents import hits
from tests.support.servers import one_route
from tests.support.wire import Say


def recorded_run(searches):
    messages = [{"role": "user", "content": "Which river?"}]
    for number in range(searches):
        function = {"name": "search", "arguments": json.dumps({"query": f"q{number}"})}
        messages.append({"role": "assistant", "tool_calls": [{"id": "c", "type": "function", "function": function}]})
        messages.append({"role": "tool", "tool_call_id": "c", "content": hits(f"q{number}", 10)})
    return {"id": "run", "messages": [*messages, {"role": "assistant", "content": "The Scheldt."}]}


@pytest.fixture
def runs(tmp_path):
    path = tmp_path / "runs.jsonl"
    path.write_text("\ufeff" + json.dumps(recorded_run(8)) + "\r\n\r\n", encoding="utf-8")
    return path


@pytest.fixture
def replay(capsys):
    def run(*arguments):
        assert main(["replay", "--json", *map(str, arguments)]) == 0
        return json.loads(capsys.readouterr().out)["files"]

    return run


def test_it_says_when_it_used_stand_ins(runs, capsys):
    assert main(["replay", str(runs)]) == 0
    assert "7 stand-ins of 56 tokens" in capsys.readouterr().out


@pytest.mark.parametrize("mode", ["fused", "two-stage"])
def test_recorded_conclusions_come_first_and_a_model_writes_the_rest(runs, replay, provider, tmp_path, mode):
    recorded, config = tmp_path / "conclusions.jsonl", tmp_path / "gistline.yaml"
    recorded.write_text(json.dumps({"id": "run", "before_message": 3, "conclusion": "It is in Ghent."}))
    config.write_text(yaml.safe_dump(one_route(provider, {"type": "concise", "mode": mode})))
    provider.model = lambda seen: Say("Nothing new.")
    (totals,) = replay(runs, "--conclusions", recorded, "--config", config, "--writer", "small")
    assert totals["conclusions"] == {"recorded": 1, "written": 6} and totals["results_folded"] == 7
    assert "It is in Ghent." in provider.last.seen.text


def test_a_bad_line_is_named(runs, capsys):
    runs.write_text(json.dumps(recorded_run(1)) + '\n{"messages": 3}\n')
    assert main(["replay", str(runs)]) == 1
    assert f"{runs}:2: `messages` must be a list" in capsys.readouterr().err


def test_a_run_in_another_dialect_is_refused(runs, capsys):
    result = {"type": "tool_result", "tool_use_id": "t", "content": "Ghent."}
    runs.write_text(json.dumps({"messages": [{"role": "user", "content": [result]}]}))
    assert main(["replay", str(runs)]) == 1
    assert f"{runs}:1: this run is in Anthropic's Messages format" in capsys.readouterr().err


def test_savings_on_recorded_agents(replay, data):
    names = "search_webtasks_claude", "rag_hotpotqa_agentprocessbench", "tau_airline_gpt4o"
    files = [data / "traces" / f"{name}.jsonl" for name in names]
    web, rag, airline = replay(*files, "--conclusions", data / "conclusions.jsonl")
    assert web["saved"] >= 0.55 and rag["saved"] >= 0.60
    assert airline["input_tokens_sent"] == airline["input_tokens_original"]
