"""Real clients through a real `gistline serve`. The file's name keeps it out of a plain `pytest` run."""

import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web

from tests.clients import model
from tests.clients.recipes import RECIPES
from tests.clients.task import FACTS, RESULTS
from tests.support.servers import Provider, free_port, one_route

CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
APIS = dict.fromkeys(RECIPES, CHAT) | {"anthropic": MESSAGES}
APIS |= dict.fromkeys(["openai-node", "openai-agents", "pydantic-ai", "dspy", "dspy-xml", "dspy-fields"], RESPONSES)
# The last two think, so their clients have reasoning state to send back.
MODELS = {CHAT: "gpt-4.1", RESPONSES: "gpt-5.5", MESSAGES: "claude-sonnet-4-6"}
TRACE = re.compile(rf"gistline|conclusion|recall|\br\d{{6}}\b|{model.NOTED}")
_STREAMED_PIECE = re.compile(r'"(?:content|arguments|delta|text|partial_json)": ?"((?:[^"\\]|\\.)*)"')


@pytest.fixture
def proxy(start, provider):
    config = one_route(provider)
    config["upstreams"]["claude"] = {"type": "anthropic", "base_url": provider.origin}
    config["routes"].insert(0, {"name": "claude", "match": "claude-*", "upstream": "claude", "policy": "concise"})
    return start(config, process=True)


@pytest.fixture
def tap(proxy):
    """Sits between the client and the proxy, and keeps what passes."""

    async def relay(request):
        headers = {name: value for name, value in request.headers.items() if name.lower() != "host"}
        url, body = proxy.origin + request.raw_path, await request.read()
        async with aiohttp.request("POST", url, headers=headers, data=body) as answer:
            server.replies.append(text := await answer.text())
            return web.Response(text=text, status=answer.status, content_type=answer.content_type)

    server = Provider()
    server.model, server.replies = relay, []
    yield server
    server.close()


def run_client(name, url, folder):
    """Anything that it sends to another host meets a closed port."""
    closed = f"http://127.0.0.1:{free_port()}"
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder), "no_proxy": "127.0.0.1"}
    environment |= {"http_proxy": closed, "https_proxy": closed}
    command = [sys.executable, "-m", "tests.clients", name, url, MODELS[APIS[name]]]
    return subprocess.run(
        command, env=environment, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=600
    )


@pytest.mark.parametrize("name", RECIPES)
def test_a_client_finishes_the_search(name, provider, proxy, tap, tmp_path, record_property):
    provider.model = lambda seen: replace(model.reply(seen), thinking="" if APIS[name] == CHAT else "What is next?")
    client = run_client(name, tap.url, tmp_path)
    assert client.stdout.strip() == model.ANSWER, client.stderr
    assert [request.path for request in tap.received] == [APIS[name]] * (len(FACTS) + 1)

    audit = proxy.audit(len(tap.received))
    actions = [[decision["action"] for decision in line["decisions"]] for line in audit]
    assert [taken.count("folded") for taken in actions] == [0, 0, 1, 2, 3, 4], audit[-1]["decisions"]
    endings = [result[-80:] for result in RESULTS.values()]
    assert [ending in provider.last.seen.text for ending in endings] == [False] * 4 + [True]

    assert [line["upstream_calls"] for line in audit] == [1, 1, 1, 2, 1, 1]
    assert "recalled" in actions[3] and endings[0] in provider.received[4].seen.text

    for text in tap.replies:
        assert not TRACE.search(text + "".join(_STREAMED_PIECE.findall(text)))
    assert not TRACE.search(tap.last.raw.decode())
    record_property("savings", (name, APIS[name], bool(tap.last.body.get("stream")), audit))
