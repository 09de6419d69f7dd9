"""What is particular to the Responses and Messages endpoints, and the proxy inside another app."""

import socket
import threading
from types import SimpleNamespace

import anthropic
import pytest
import uvicorn
import yaml
from fastapi import FastAPI

import gistline
from gistline.adapters.profiles import Profiles
from tests.support.agents import ChatAgent
from tests.support.servers import Raw, one_route, wait_for
from tests.test_concise import fold_first_result

HELLO = {"model": "claude-x", "messages": [{"role": "user", "content": "Hello"}]}


@pytest.fixture
def two_vendors(start, provider):
    config = one_route(provider)
    config["upstreams"]["claude"] = {"type": "anthropic", "base_url": f"{provider.origin}/anthropic", "api_key": "held"}
    config["routes"].insert(0, {"name": "claude", "match": "claude*", "upstream": "claude"})
    return start(config)


def test_an_anthropic_upstream_gets_its_headers_and_paths(two_vendors, provider):
    client = anthropic.Anthropic(base_url=two_vendors.origin, api_key="mine", max_retries=0)
    client.messages.create(**HELLO, max_tokens=10, extra_headers={"anthropic-beta": "some-beta"})
    headers = provider.last.headers
    assert (headers["x-api-key"], headers["anthropic-beta"]) == ("held", "some-beta") and headers["anthropic-version"]
    provider.will(Raw(b'{"input_tokens": 7}'), Raw(b'{"data": [], "has_more": false}'))
    assert client.messages.count_tokens(**HELLO).input_tokens == 7
    client.models.list()
    assert [received.path.removeprefix("/anthropic/v1/") for received in provider.received] == [
        "messages",
        "messages/count_tokens",
        "models",
    ]


def test_a_pair_that_cannot_work_is_refused(two_vendors, provider):
    response = two_vendors.http.post("/v1/responses", json={"model": "claude-x", "input": "Hello"})
    assert response.status_code == 400 and "does not serve /v1/responses" in response.text and not provider.received


@pytest.mark.parametrize(
    ("endpoint", "body", "cause"),
    [
        ("messages", {}, "`messages`"),
        ("messages", {"messages": [{"role": "user", "content": [{"type": "text"}]}]}, "`messages[0].content[0].text`"),
        ("messages", {**HELLO, "system": 3}, "`system`"),
        ("responses", {"input": 3}, "`input`"),
        ("responses", {"input": [{"role": "user", "content": 3}]}, "`input[0].content`"),
    ],
)
def test_errors_are_in_the_clients_dialect(proxy, endpoint, body, cause):
    response = proxy.http.post(f"/v1/{endpoint}", json={**body, "model": "m"})
    assert response.status_code == 400 and cause in response.json()["error"]["message"]
    assert (response.json().get("type") == "error") == (endpoint == "messages")


def test_preview_in_each_dialect(agent, proxy, provider):
    fold_first_result(agent, provider)
    agent.ask()
    path = provider.last.path.replace("/v1/", "/v1/preview/")
    preview = proxy.http.post(path, json=agent.last_request, headers={"authorization": "Bearer sk-test"}).json()
    assert preview["request"] == provider.last.body


@pytest.mark.parametrize(
    ("models", "is_bound"),
    [
        ("claude-opus-5-5 anthropic/claude-sonnet-5.5 us.anthropic.claude-fable-5-1-v1:0 claude-opus-6", True),
        ("claude-sonnet-4-5-20250929 claude-opus-5 claude-fable-5 claude-fable-5-20260601 claude-3-7-sonnet", False),
    ],
)
def test_which_models_bind_their_thinking(models, is_bound):
    assert {Profiles([]).of(model).binds_thinking for model in models.split()} == {is_bound}


def test_it_mounts_in_another_app(provider, tmp_path):
    (tmp_path / "gistline.yaml").write_text(yaml.safe_dump(one_route(provider)))
    proxy = gistline.create_app(tmp_path / "gistline.yaml")
    service = FastAPI(lifespan=proxy.router.lifespan_context)
    service.mount("/llm", proxy)
    server, listener = uvicorn.Server(uvicorn.Config(service, log_config=None)), socket.create_server(("127.0.0.1", 0))
    threading.Thread(target=server.run, args=([listener],), daemon=True).start()
    wait_for(lambda: server.started)
    agent = ChatAgent(SimpleNamespace(url=f"http://127.0.0.1:{listener.getsockname()[1]}/llm/v1"), stream=True)
    fold_first_result(agent, provider)
    agent.ask()
    server.should_exit = True
    assert "partial" in provider.last.seen.results[0]
