"""The `litellm` upstream against scripted providers, and the bridge to a local model."""

import asyncio
import json
import os
import re
import threading

import pytest
from aiohttp import web
from pydantic import ValidationError

from gistline.adapters.litellm.options import LitellmOptions
from gistline.adapters.local.sampling import Sampler
from tests.support.agents import AGENTS, QUESTION, hits, passage, search
from tests.support.local_models import TOKENIZERS, LocalProxy
from tests.support.servers import Raw, free_port, one_route
from tests.support.tiny_models import save_tiny_model
from tests.support.wire import INPUT_TOKENS, Say, wire_for

# LiteLLM causes and silences these, but pytest resets the filters.
pytestmark = pytest.mark.filterwarnings("ignore:.*(Pydantic|`ReadOnly`|on the instance is deprecated)")
FACT = "The painter was born in Ghent [2]."
KEY = "sk-held-by-the-proxy"
CLAUDE, GPT, CHAT_ONLY = "anthropic/claude-sonnet-4-5", "openai/gpt-4.1", "deepseek/deepseek-chat"
HELLO = [{"role": "user", "content": "Hello"}]
REQUESTS = {
    "chat": ("/v1/chat/completions", {"messages": HELLO}),
    "responses": ("/v1/responses", {"input": HELLO}),
    "messages": ("/v1/messages", {"messages": HELLO, "max_tokens": 50}),
}
each_dialect = pytest.mark.parametrize("dialect", REQUESTS)
bridged_dialects = pytest.mark.parametrize("dialect", ["responses", "messages"])
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["unary", "stream"])


def post(proxy, dialect, headers=None, /, **fields):
    path, body = REQUESTS[dialect]
    return proxy.http.post(path, json={"model": "test-model", **body, **fields}, headers=headers)


@pytest.fixture
def through(start, provider):
    def start_proxy(model, route=None, **options):
        base = provider.url if (model or GPT).startswith(("openai", "deepseek")) else provider.origin
        upstream = {"type": "litellm", "model": model, "api_base": base, "api_key": KEY, **options}
        return start(
            {
                "upstreams": {"main": upstream},
                "routes": [{"name": "r", "upstream": "main", "policy": "concise", **(route or {})}],
            }
        )

    return start_proxy


@pytest.mark.parametrize("model", [CLAUDE, GPT, CHAT_ONLY])
def test_a_result_is_folded_and_recalled(through, provider, make_agent, model):
    agent = make_agent(through(model))
    assert agent.step(provider, search("first")).input_tokens == INPUT_TOKENS
    assert agent.step(provider, search("second", FACT)).arguments == [{"query": "second"}]

    def recall(seen):
        assert passage("first1") not in seen.text and FACT in seen.text
        return Say(calls=[("gistline_recall", {"id": re.search(r"r\d{6}", seen.results[0])[0]})])

    turn = agent.step(provider, recall, Say("The Scheldt."))
    assert (turn.text, turn.calls, turn.input_tokens) == ("The Scheldt.", [], 2 * INPUT_TOKENS)
    assert hits("first") in provider.last.seen.results[-1]
    assert not re.search(rb"gistline|conclusion|Ghent|_hidden|provider_specific", agent.bytes_received)
    assert agent.bytes_received.count(b"[DONE]") == (3 if agent.stream and isinstance(agent, AGENTS["chat"]) else 0)
    assert KEY in provider.last.headers.get("x-api-key", provider.last.headers.get("authorization"))


def test_signed_thinking_returns_to_the_provider(through, provider, make_agent):
    agent = make_agent(through(CLAUDE, {"policy": "passthrough"}, params={"thinking": {"type": "adaptive"}}))
    agent.step(provider, search("first", thinking="Start with the painter."))
    if isinstance(agent, AGENTS["chat"]):
        assert b"thinking_blocks" in agent.bytes_received and b"signature" in agent.bytes_received
        assert agent.reply.choices[0].message.reasoning_content == "Start with the painter."
    else:
        agent.step(provider, Say("Done."))
        assert provider.last.seen.of("thinking") == ["Start with the painter."]


def test_azure_gets_its_deployment_version_and_key(through, provider):
    proxy = through("azure/*", params={"api_version": "2024-10-21"})
    assert post(proxy, "chat", model="prod").json()["choices"][0]["message"]["content"] == "Done."
    assert provider.last.path == "/openai/deployments/prod/chat/completions?api-version=2024-10-21"
    assert provider.last.headers["api-key"] == KEY


@each_dialect
def test_bedrock_gets_a_signed_request(through, provider, monkeypatch, dialect):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    params = {"aws_region_name": "us-east-1", "aws_access_key_id": "AKIDTEST", "aws_secret_access_key": "dummy"}
    message = {"role": "assistant", "content": [{"text": "From Bedrock."}]}
    usage = {"inputTokens": 5, "outputTokens": 3, "totalTokens": 8}
    provider.will(Raw(json.dumps({"output": {"message": message}, "stopReason": "end_turn", "usage": usage}).encode()))
    response = post(through("bedrock/amazon.nova-pro-v1:0", api_key=None, params=params), dialect)
    assert response.status_code == 200 and "From Bedrock." in response.text
    assert provider.last.path.endswith("/converse") and "Credential=AKIDTEST/" in provider.last.headers["authorization"]


@each_dialect
def test_a_body_cannot_set_litellms_own_arguments(through, provider, dialect):
    elsewhere = f"{provider.origin}/theirs"
    theirs = {
        **dict.fromkeys(("api_base", "base_url"), elsewhere),
        **dict.fromkeys(("api_key", "mock_response", "aws_profile_name", "custom_llm_provider"), "theirs"),
        **{name: {"theirs": "theirs"} for name in ("extra_headers", "headers", "extra_body", "metadata")},
        "fallbacks": [{"model": GPT, "api_base": elsewhere}],
    }
    response = post(through(CLAUDE), dialect, {"authorization": "Bearer theirs"}, **theirs)
    assert "Done." in response.text and "theirs" not in repr(provider.received)


@pytest.mark.parametrize(
    ("model", "route", "name", "sent"),
    [
        (GPT, {}, "deepseek/other", "gpt-4.1"),
        ("openai/*", {}, "ft:small:v1", "ft:small:v1"),
        ("openai/*", {"match": "team/*"}, "team/small", "team/small"),
        ("openai/*", {}, "responses/small", None),
        ("openai/*", {}, "arn:aws:bedrock:elsewhere", None),
        (None, {"model": GPT}, "anything", "gpt-4.1"),
        (None, {"match": "openai/*"}, "openai/small", "small"),
        (None, {}, "deepseek/deepseek-chat", None),
        (None, {}, "gpt-4.1", None),
    ],
)
def test_only_the_config_chooses_the_provider(through, provider, model, route, name, sent):
    response = post(through(model, route), "chat", model=name)
    assert response.status_code == (200 if sent else 404)
    assert [received.body["model"] for received in provider.received] == ([sent] if sent else [])


def test_the_clients_key_is_forwarded_when_the_config_says_so(through, provider):
    proxy = through(CLAUDE, api_key=None, forward_client_key=True)
    for headers in ({}, {"x-api-key": "os.environ/HOME"}, {"authorization": "Bearer oidc/env/HOME"}):
        assert post(proxy, "chat", headers).status_code == 401
    assert post(proxy, "chat", {"authorization": "Bearer sk-mine"}).status_code == 200
    assert [received.headers["x-api-key"] for received in provider.received] == ["sk-mine"]


@pytest.mark.parametrize(
    "options", [{"params": {"api_key": "k"}}, {"api_key": "k", "forward_client_key": True}, {"model": "*"}]
)
def test_contradictory_options_are_refused(options):
    with pytest.raises(ValidationError):
        LitellmOptions(**options)


@each_dialect
@pytest.mark.parametrize("model", [CLAUDE, GPT])
def test_betas_reach_anthropic_alone(through, provider, model, dialect):
    beta = "context-management-2025-06-27"
    assert post(through(model), dialect, {"anthropic-beta": beta}).status_code == 200
    assert (beta in provider.last.headers.get("anthropic-beta", "")) == (model == CLAUDE)


@pytest.mark.parametrize(
    ("dialect", "fields"),
    [
        ("responses", {"previous_response_id": "resp_1"}),
        ("responses", {"conversation": "conv_1"}),
        ("responses", {"background": True}),
        ("responses", {"tools": [{"type": "file_search", "vector_store_ids": []}]}),
        ("messages", {"tools": [{"type": "advisor_20260301", "name": "advisor"}]}),
        ("messages", {"max_tokens": None}),
        ("messages", {"tool_choice": "auto"}),
    ],
)
def test_what_cannot_be_translated_is_refused(through, provider, dialect, fields):
    response = post(through(CHAT_ONLY), dialect, **fields)
    assert response.status_code == 400 and not provider.received


def test_a_provider_that_stores_history_gets_the_previous_id(through, provider):
    proxy = through(GPT)
    post(proxy, "responses", previous_response_id=post(proxy, "responses").json()["id"])
    assert re.fullmatch(r"resp_\w{1,32}", provider.last.body["previous_response_id"])


@pytest.mark.parametrize("model", [CLAUDE, GPT, CHAT_ONLY])
@each_dialect
@both_ways
def test_errors_keep_their_status_and_lose_the_key(through, provider, model, dialect, stream):
    proxy = through(model, {"policy": "passthrough"})
    body = json.dumps({"type": "error", "error": {"type": "some_error", "message": f"No, {KEY}."}}).encode()
    statuses = (400, 401, 403, 404, 408, 413, 429, 500, 503, 529)
    for status in statuses:
        provider.will(Raw(body, status, headers={"retry-after": "7"}))
        response = post(proxy, dialect, stream=stream)
        assert response.status_code == (504 if status == 408 else status)
        if status != 408:
            assert (response.json()["error"]["message"], response.headers["retry-after"]) == ("No, REDACTED.", "7")
    assert len(provider.received) == len(statuses)


@pytest.mark.parametrize("model", [CLAUDE, GPT])
@each_dialect
def test_an_unreachable_provider_is_a_502_and_a_silent_one_a_504(through, provider, model, dialect):
    async def stay_silent(request):
        await asyncio.Event().wait()

    assert post(through(model, api_base=f"http://127.0.0.1:{free_port()}"), dialect, stream=True).status_code == 502
    provider.will(stay_silent)
    assert post(through(model, timeout=0.5), dialect).status_code == 504


def half_a_stream(provider, then):
    async def handler(request):
        wire = wire_for(request.path, request.headers)
        events = wire.stream(Say("word " * 200), await request.json(), provider.random).splitlines(keepends=True)
        middle = next(n for n in range(len(events) // 2, len(events)) if not events[n].strip())
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        await response.write(b"".join(events[: middle + 1]))
        await then()
        return response

    return handler


@pytest.mark.parametrize("model", [CLAUDE, GPT, CHAT_ONLY])
@each_dialect
def test_a_client_that_leaves_closes_the_providers_stream(through, provider, model, dialect):
    closed = threading.Event()

    async def wait():
        try:
            await asyncio.Event().wait()
        finally:
            closed.set()

    provider.will(half_a_stream(provider, wait))
    path, body = REQUESTS[dialect]
    with through(model).http.stream("POST", path, json={"model": "m", **body, "stream": True}) as response:
        assert next(response.iter_bytes())
    assert closed.wait(20)


@pytest.mark.parametrize("model", [CLAUDE, GPT, CHAT_ONLY])
@each_dialect
def test_a_stream_that_breaks_off_does_not_look_finished(through, provider, model, dialect):
    provider.will(half_a_stream(provider, lambda: asyncio.sleep(0)))
    text = post(through(model), dialect, stream=True).text
    assert not re.search(r'"finish_reason":"stop"|event: response\.completed|end_turn', text)


def test_serving_without_it_never_imports_litellm(start, provider):
    proxy = start(one_route(provider), process=True, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert post(proxy, "chat").status_code == 200 and proxy.audit(1)
    modules = set(re.findall(r"\| +([\w.]+)$", proxy.log.read_text(), re.MULTILINE))
    assert "aiohttp" in modules and not any(module.startswith("litellm") for module in modules)


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bridge")
    proxy = LocalProxy(folder / "proxy", str(save_tiny_model(folder / "model", tokenizer=TOKENIZERS["hermes"])))
    yield proxy
    proxy.close()


@pytest.fixture
def local_says(monkeypatch):
    """Makes the local model write a text. Returns the prompts that it then gets."""
    tokenizer, pick = TOKENIZERS["hermes"], Sampler.pick

    def script(text):
        tokens, prompts = [*tokenizer.encode(text), tokenizer.eos_token_id], []

        def biased(self, logits, prompt, reply, matcher):
            prompts.extend([] if reply else [tokenizer.decode(prompt)])
            logits = logits.clone()
            logits[tokens[min(len(reply), len(tokens) - 1)]] += 1000
            return pick(self, logits, prompt, reply, matcher)

        monkeypatch.setattr(Sampler, "pick", biased)
        return prompts

    return script


@bridged_dialects
@both_ways
def test_a_local_model_calls_a_tool_and_answers_in_any_dialect(local, local_says, dialect, stream):
    agent = AGENTS[dialect](
        local, stream, key=f"{dialect}-{stream}"
    )  # its own key, so that nothing is read from a cache
    prompts = local_says('<think>Hm.</think><tool_call>\n{"name": "search", "arguments": {"query": "é"}}\n</tool_call>')
    turn = agent.ask()
    assert turn.arguments == [{"query": "é"}] and "Hm." in json.dumps(agent.history)
    assert (
        turn.input_tokens == len(TOKENIZERS["hermes"].encode(prompts[0]))
        and QUESTION in prompts[0]
        and agent.system in prompts[0]
    )

    agent.give(turn, ["Ghent lies on the Scheldt."])
    prompts = local_says("The Scheldt.")
    assert agent.ask().text == "The Scheldt." and "Ghent lies on the Scheldt." in prompts[0]
    assert b"gistline" not in agent.bytes_received


@bridged_dialects
@both_ways
def test_a_local_models_limits_show_in_any_dialect(local, local_says, dialect, stream):
    local_says("A long answer.")
    limit = "max_tokens" if dialect == "messages" else "max_output_tokens"
    assert re.search(f'reason": ?"{limit}"', post(local, dialect, stream=stream, **{limit: 3}).text)
    history = {"messages" if dialect == "messages" else "input": [{"role": "user", "content": "word " * 1000}]}
    response = post(local, dialect, stream=stream, **history)
    assert response.status_code == 400 and "context" in response.json()["error"]["message"]


@pytest.mark.parametrize(
    ("dialect", "fields", "ending"),
    [
        ("responses", {"reasoning": {"effort": "none"}}, "<think></think>"),
        ("responses", {"reasoning": {"effort": "high", "summary": "auto"}}, "<think>"),
        ("messages", {"thinking": {"type": "disabled"}}, "<think></think>"),
        ("messages", {"thinking": {"type": "enabled", "budget_tokens": 4096}}, "<think>"),
    ],
)
def test_a_local_models_thinking_is_set_in_any_dialect(local, local_says, dialect, fields, ending):
    prompts = local_says("So.")
    assert post(local, dialect, **fields).status_code == 200 and prompts[0].endswith(ending)


@pytest.mark.parametrize(("only_one", "calls"), [(False, 2), (True, 1)])
def test_a_messages_client_can_turn_off_a_local_models_parallel_calls(local, local_says, only_one, calls):
    local_says("\n".join(['<tool_call>\n{"name": "clock", "arguments": {}}\n</tool_call>'] * 2))
    tools, choice = [{"name": "clock", "input_schema": {}}], {"type": "auto", "disable_parallel_tool_use": only_one}
    content = post(local, "messages", tools=tools, tool_choice=choice, max_tokens=200).json()["content"]
    assert [block["type"] for block in content].count("tool_use") == calls


def test_a_local_model_refuses_server_side_history(local):
    response = post(local, "responses", previous_response_id="resp_1")
    assert response.status_code == 400 and "previous_response_id" in response.text
