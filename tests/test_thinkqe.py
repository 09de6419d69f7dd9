"""ThinkQE with a scripted model, through each of its three ways in."""

import asyncio
import json
import re
from itertools import count

import openai
import pytest
from aiohttp import web

from gistline.proxy.cli import main
from tests.support.servers import Raw, free_port, one_route
from tests.support.wire import Say

REWRITE = "/v1/query/rewrite"
CORPUS = {f"d{n}": f"doc{n}x river " + "town " * n for n in range(20)} | {"sea": "harbour harbour", "art": "painter"}


@pytest.fixture
def serve(start, provider, tmp_path):
    lines = [json.dumps({"_id": name, "text": text}) for name, text in CORPUS.items()]
    (tmp_path / "corpus.jsonl").write_text("\n".join(lines))
    corpora = {"docs": {"path": str(tmp_path / "corpus.jsonl"), "index": str(tmp_path / "index")}}
    numbers = count()
    provider.model = lambda seen: Say(f"<think>SECRET</think>A river{next(numbers)} runs by the town.")

    def serve_with(corpus=corpora["docs"], **options):
        policy = {"type": "thinkqe", "corpus": corpus and "docs", **options}
        return start(one_route(provider, policy, corpora={"docs": corpus} if corpus else {}))

    return serve_with


def rewrite(proxy, query="river", key="sk-a", **fields):
    body = {"query": query, "model": "m", **fields}
    return proxy.http.post(REWRITE, json=body, headers={"authorization": f"Bearer {key}"})


def test_three_rounds_of_two_samples(serve, provider):
    result = rewrite(proxy := serve()).json()
    assert len(result["expansions"]) == 6 and "SECRET" not in json.dumps(result)
    assert result["query"].split("\n") == ["river"] * (36 // 3) + result["expansions"]
    prompts = [received.seen.text for received in provider.received]
    shown = re.findall(r"doc\d+x", " ".join(prompts[::2]))
    assert prompts[::2] == prompts[1::2] and len(shown) == len(set(shown)) == 15
    assert all(received.body["temperature"] == 0.7 for received in provider.received)
    assert result["terms"]["river"] == 12 and result["keywords"].startswith("river") and len(result["results"]) == 10
    (record,) = proxy.audit(1)
    assert record["upstream_calls"] == 6 and record["usage"]["output"] == result["usage"]["completion_tokens"] == 60


@pytest.mark.parametrize(("ratio", "best"), [(3, "art"), (1000, "sea")])
def test_the_repeats_decide_the_ranking(serve, provider, ratio, best):
    provider.model = lambda seen: Say("harbour " + "and " * 14)
    result = rewrite(serve(repeat_ratio=ratio, original_weight=0), "painter").json()
    assert result["results"][0]["id"] == best


def test_no_rounds_is_plain_retrieval(serve, provider):
    result = rewrite(serve(), "painter", rounds=0).json()
    assert (result["query"], [found["id"] for found in result["results"]]) == ("painter", ["art"])
    assert not provider.received


def test_thinking_is_removed_in_all_its_forms(serve, provider):
    provider.will(
        Say("SECRET</think>one"),
        Say("two", thinking="SECRET"),
        Say("<think>SECRET", cut_off=True),
        Say("SECRET, where the template opened the thinking", cut_off=True),
        Say("", thinking="SECRET", cut_off=True),
        Say("<think>SECRET</think>three, cut sh", cut_off=True),
    )
    result = rewrite(serve(parallel=False)).json()
    assert result["expansions"] == ["one", "two", "three, cut sh"] and "3 samples" in result["notes"][0]


@pytest.mark.parametrize("text", ["<thinking>SECRET</thinking>one", "[THINK]SECRET[/THINK]one"])
def test_a_cut_off_passage_is_kept_whichever_tag_ended_the_thinking(serve, provider, text):
    provider.will(Say(text, cut_off=True))
    assert rewrite(serve(rounds=1, samples=1, thinking="native")).json()["expansions"] == ["one"]


def test_thinking_is_requested_where_it_can_be_and_else_prompted(serve, provider):
    proxy = serve(rounds=1, samples=1)
    provider.will(Raw(b'{"error": {"message": "unknown parameter"}}', 400))
    assert rewrite(proxy, model="gpt-5.5").json()["expansions"]
    native, prompted = provider.received
    assert "reasoning_effort" in native.body and "temperature" not in native.body and "<think>" not in native.seen.text
    assert "reasoning_effort" not in prompted.body and "<think>" in prompted.seen.text


def test_a_rounds_samples_run_at_once(serve, provider):
    both = asyncio.Barrier(2)

    async def meet(request):
        await asyncio.wait_for(both.wait(), 20)
        return web.json_response({"choices": [{"message": {"content": "town"}}]})

    provider.model = meet
    assert len(rewrite(serve()).json()["expansions"]) == 6


def test_a_repeated_query_comes_from_the_store_for_the_same_key_only(serve, provider):
    proxy = serve()
    first, again = rewrite(proxy).json(), rewrite(proxy).json()
    assert again["cached"] and again["query"] == first["query"] and len(provider.received) == 6
    assert not rewrite(proxy, key="sk-b").json()["cached"]


def test_one_failed_sample_is_noted_and_all_failing_is_an_error(serve, provider):
    proxy, failure = serve(), Raw(b'{"error": {"message": "bad key"}}', 401)
    provider.will(failure)
    result = rewrite(proxy).json()
    assert len(result["expansions"]) == 5 and "bad key" in result["notes"][0]
    provider.will(failure, failure)
    assert rewrite(proxy).status_code == 401


def test_a_time_budget_and_an_early_stop(serve, provider):
    async def never(request):
        await asyncio.sleep(60)

    assert rewrite(serve(stop_early=True), "river town").json()["rounds"] < 3
    provider.model = never
    result = rewrite(serve(time_budget=0.05)).json()
    assert result["query"] == "river" and result["results"] and "time budget" in result["notes"][0]


def test_with_no_corpus_it_says_so(serve):
    result = rewrite(serve(corpus=None)).json()
    assert len(result["expansions"]) == 6 and not result["results"] and "no corpus" in result["notes"][0]


def test_a_stream_reports_each_round(serve):
    *events, done = re.findall("data: (.*)", rewrite(serve(), stream=True).text)
    events = list(map(json.loads, events))
    assert [(event["type"], len(event["expansions"])) for event in events] == [("round", 2)] * 3 + [("result", 6)]
    assert done == "[DONE]"


def test_any_client_gets_the_expanded_query_as_the_reply(serve, make_agent):
    agent = make_agent(serve(), tools=())
    agent.history[0]["content"] = "river"
    turn = agent.ask()
    assert turn.text.startswith("river\nriver\n") and turn.text.count("runs by") == 6 and turn.input_tokens == 600


def test_an_empty_chat_message_is_refused(serve):
    with pytest.raises(openai.BadRequestError, match="query is empty"):
        client = openai.OpenAI(base_url=serve().url, api_key="k")
        client.chat.completions.create(model="m", messages=[{"role": "user", "content": " "}])


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"query": " "}, "empty"),
        ({"query": 3}, "query"),
        ({"query": "x" * 30_000}, "limit"),
        ({"rounds": 99}, "rounds"),
        ({"topk": 3}, "topk"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_requests(serve, fields, cause):
    response = rewrite(serve(), **fields)
    assert response.status_code == 400 and cause in response.json()["error"]["message"]


def test_a_dead_retriever_is_an_http_error_even_for_a_stream(serve):
    dead = {"url": f"http://127.0.0.1:{free_port()}/", "params": {"q": "{query}"}}
    assert rewrite(serve(corpus=dead), stream=True).status_code == 502


def test_the_file_mode_resumes_writes_a_run_and_scores_it(serve, provider, tmp_path, capsys):
    proxy, run = serve(rounds=1, samples=1), tmp_path / "run.trec"
    (tmp_path / "queries.tsv").write_text("q1\tpainter\nq2\tharbour\n")
    (tmp_path / "qrels.txt").write_text("q1 0 art 1\nq2 0 sea 1\n")
    files = ["--queries", tmp_path / "queries.tsv", "--qrels", tmp_path / "qrels.txt", "-o", run]
    command = list(map(str, ["rewrite", "-c", proxy.config_path, "--model", "m", "--parallel", 1, *files]))
    provider.will(Say("canvas"), Raw(b"{}", 500))
    assert main(command) == 1 and "Query q2" in capsys.readouterr().err
    assert main(command) == 0 and len(provider.received) == 3
    assert "nDCG@10 1.0000" in capsys.readouterr().out and run.read_text().startswith("q1 Q0 art 1 ")
    assert [record["status"] for record in proxy.audit(4)] == [200, 500, 200, 200]


def test_one_query_on_the_command_line(serve, capsys):
    assert main(["rewrite", "painter", "-c", str(serve().config_path), "--model", "m"]) == 0
    assert re.search(r"runs by.*Keywords: painter.*art", capsys.readouterr().out, re.DOTALL)


def test_command_lines_that_cannot_work_are_refused_before_any_call(serve, provider, tmp_path, capsys):
    config, run = serve(corpus=None).config_path, tmp_path / "run.trec"
    (queries := tmp_path / "queries.tsv").write_text("q1\tpainter\n")
    for arguments, cause in [
        (["painter"], "has no `model`"),
        (["caf\udce9", "--model", "m"], "not UTF-8"),
        (["painter", "--model", "m", "-o", run], "need a file of queries"),
        (["--queries", queries, "--model", "m", "-o", run], "no corpus"),
    ]:
        assert main(list(map(str, ["rewrite", "-c", config, *arguments]))) == 1 and cause in capsys.readouterr().err
    assert not provider.received and not run.exists()
