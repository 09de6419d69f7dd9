"""Scoring with a real model, its calibration, and what happens when either is wrong."""

import json

import pytest
from transformers import AutoModelForSequenceClassification

from gistline.adapters.local import observation
from gistline.adapters.local.calibration import SHIPPED, read_calibration
from gistline.adapters.questions import builtin_questions, read_questions
from gistline.adapters.text_files import InputError
from gistline.proxy.cli import main
from gistline.proxy.evaluation.embedded import EmbeddedProxy
from tests.support.agents import ChatAgent, hits, search
from tests.support.servers import Raw, one_route
from tests.support.tiny_models import save_tiny_model
from tests.support.wire import Say

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture
def decide(start, provider):
    """The audit's decision on one search, scored by a local model while the provider generates."""

    def run(model, query="first", result=None, upstream=None, folder="proxy", **policy):
        config = one_route(provider, {"type": "qrae", "scorer": "small", **policy})
        config["upstreams"]["small"] = {"type": "local", "model": str(model), **(upstream or {})}
        agent = ChatAgent(proxy := start(config, folder=folder))
        agent.step(provider, search(query), results=[result or hits(query)])
        assert agent.ask().text == "Done."
        record = proxy.audit(2)[-1]
        return record["decisions"][0] | {"scorer_tokens": record["scorer_tokens"]}

    return run


@pytest.mark.parametrize(("model", "statistic"), [(SMOL, "mass"), ("cross-encoder/ms-marco-MiniLM-L6-v2", None)])
def test_a_real_model_keeps_the_paragraph_that_is_asked_about(decide, provider, model, statistic):
    question = builtin_questions()[0]
    result = json.dumps([{"title": found.title, "text": found.text} for found in question.paragraphs])
    decision = decide(model, question.question, result, statistic=statistic)
    assert len(decision["left_out"]) == 5 and decision["scorer_tokens"] > 500
    named = next(found for found in question.paragraphs if found.title in question.question)
    assert named.text[:60] in provider.last.seen.results[0]


def test_a_statistic_below_the_floor_evicts_nothing(decide, provider):
    decision = decide(SMOL, statistic="entropy")
    assert decision["reason"] == "below_quality_floor" and "AUROC" in decision["error"]
    assert provider.last.seen.results == [hits("first")] and list(provider.last.seen.tools) == ["search"]


def test_another_model_calibrates_itself_once(decide, tmp_path):
    assert decide(save_tiny_model(tmp_path / "tiny"), min_auroc=0)["action"] == "evicted"
    (saved,) = (tmp_path / "xdg").rglob("calibrations/*.json")
    assert decide(tmp_path / "tiny", folder="second")["reason"] == "below_quality_floor"
    assert "model-written" in read_calibration(saved).source


def test_a_calibration_for_other_weights_is_refused(decide, tmp_path):
    decision = decide(save_tiny_model(tmp_path / "tiny"), upstream={"calibration": str(next(SHIPPED.iterdir()))})
    assert decision["reason"] == "bad_calibration" and "other weights" in decision["error"]


def test_a_missing_model_leaves_searches_whole(decide, tmp_path):
    assert decide(tmp_path / "none" / "here")["reason"] == "model_unavailable"


def test_running_out_of_memory_leaves_the_search_whole(decide, monkeypatch):
    import torch

    monkeypatch.setattr(observation, "attention_rows", lambda *_: torch.empty(2**58))
    assert decide(SMOL)["reason"] == "out_of_memory"


def test_another_architecture_is_refused_by_name(tmp_path, capsys):
    assert main(["calibrate", str(save_tiny_model(tmp_path / "tiny", "phi3"))]) == 1
    assert "a `phi3` model" in capsys.readouterr().err


def test_calibrate_names_what_it_cannot_work_with(tmp_path, capsys):
    model = str(save_tiny_model(tmp_path / "tiny", loader=AutoModelForSequenceClassification))
    assert main(["calibrate", model]) == 1 and "is a cross-encoder" in capsys.readouterr().err
    assert main(["calibrate", model, "--count", "4"]) == 1 and "--count must be" in capsys.readouterr().err


def test_a_missing_extra_is_named(monkeypatch, capsys):
    monkeypatch.setattr("gistline.adapters.local.engine.find_spec", lambda name: name != "torch")
    assert main(["calibrate", SMOL]) == 1
    assert "needs torch" in capsys.readouterr().err


def hotpot(question):
    context = [[found.title, [found.text]] for found in question.paragraphs]
    facts = [[found.title, 0] for found in question.paragraphs if found.supporting]
    return {"question": question.question, "answer": question.answer, "context": context, "supporting_facts": facts}


def test_calibrate_reads_hotpotqas_own_file(tmp_path, capsys):
    data, output, questions = tmp_path / "dev.json", tmp_path / "heads.json", builtin_questions()[:10]
    data.write_text(json.dumps(list(map(hotpot, questions))))
    assert read_questions(data) == questions
    assert main(["calibrate", str(save_tiny_model(tmp_path / "tiny")), "--data", str(data), "-o", str(output)]) == 0
    assert read_calibration(output).questions_to_validate == 5 and "10/10" in capsys.readouterr().err


def test_a_bad_question_is_named(tmp_path, capsys):
    data = tmp_path / "questions.jsonl"
    data.write_text(json.dumps(hotpot(builtin_questions()[0])) + '\n{"question": "Why?", "answer": "So."}')
    assert main(["calibrate", SMOL, "--data", str(data)]) == 1
    assert f"{data}:2: `paragraphs` is missing" in capsys.readouterr().err


@pytest.fixture
def question_file(tmp_path):
    def write(**fields):
        context = [["Ghent", "It lies on the river Scheldt."]]
        record = {"question": "Which river?", "answer": "Scheldt", "context": context, "supporting_facts": []}
        (path := tmp_path / "questions.jsonl").write_text(json.dumps(record | fields))
        return path

    return write


def test_a_paragraph_need_not_be_split_into_sentences(question_file):
    assert str(read_questions(question_file())[0].paragraphs[0]) == "Ghent: It lies on the river Scheldt."


def test_a_blank_answer_is_refused(question_file):
    with pytest.raises(InputError, match=r":1: .* not blank"):
        read_questions(question_file(answer=" "))


def test_eval_keeps_the_finished_runs_when_a_later_one_fails(proxy, provider, question_file, tmp_path, capsys):
    provider.will(Say("Scheldt"), Raw(b'{"error": {"message": "No credit."}}', 402))
    options = ["-c", str(proxy.config_path), "--model", "m", "--transcripts", str(kept := tmp_path / "runs.jsonl")]
    assert main(["eval", str(question_file()), *options]) == 1 and "402: No credit." in capsys.readouterr().err
    assert json.loads(kept.read_text())["answer"] == "Scheldt"


def test_eval_answers_a_call_that_has_no_id(proxy, provider, question_file):
    calls = [{"type": "function", "function": {"name": "search", "arguments": '{"query": "river"}'}}]
    replies = [{"role": "assistant", "tool_calls": calls}, {"role": "assistant", "content": "Scheldt"}] * 2
    provider.will(*(Raw(json.dumps({"choices": [{"message": reply}]}).encode()) for reply in replies))
    assert main(["eval", str(question_file()), "-c", str(proxy.config_path), "--model", "m"]) == 0
    assert "river Scheldt" in provider.last.body["messages"][-1]["content"]


def test_a_long_eval_still_finds_its_first_audit_lines(proxy, question_file, monkeypatch):
    audit = EmbeddedProxy.audit

    async def grow(self, request_ids):
        records = await audit(self, request_ids)
        with self.audit_path.open("ab") as log:
            log.write(b" " * 101 * 2**20 + b"\n")  # past the size at which a log is rotated
        async with self.client.post("/v1/chat/completions", json={}) as later:
            await audit(self, [later.headers["x-gistline-request-id"]])
        assert request_ids[0].encode() in self.audit_path.read_bytes()
        return records

    monkeypatch.setattr(EmbeddedProxy, "audit", grow)
    assert main(["eval", str(question_file()), "-c", str(proxy.config_path), "--model", "m"]) == 0
