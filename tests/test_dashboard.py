"""The dashboard in headless Chromium, and who may see it."""

import asyncio
import shutil
from itertools import islice

import httpx
import pytest
from fastapi import FastAPI
from playwright.sync_api import expect, sync_playwright

from gistline.adapters.json_body import parse_object
from gistline.adapters.recordings import read_recordings
from gistline.proxy.app import create_app
from tests.support import servers
from tests.support.agents import ChatAgent, search
from tests.support.servers import one_route
from tests.support.wire import Say
from tests.test_qrae import FIRST, QRAE
from tests.test_relay import CHAT, HELLO
from tests.test_reports import HOSTILE

PATHS = ("/dashboard", "/dashboard/data", "/metrics")
CONCLUSION = {"conclusion": "The results name the person, the place and the year."}
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE)
        page, problems = browser.new_context(http_credentials={"username": "", "password": "own"}).new_page(), []
        expect.set_options(timeout=30_000)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: "Security Policy" in message.text and problems.append(message.text))
        page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or problems.append(request.url))
        yield page
        browser.close()
    assert not problems


def play(proxy, provider, recording, model):
    """Sends a recorded run's requests, and answers each with its recorded turn."""
    for body, turn in recording.requests(model):

        def answer(seen, turn=turn):
            asked = [name for name, schema in seen.tools.items() if "conclusion" in schema.get("properties", ())]
            calls = [(call.name, parse_object(call.arguments.encode()) or {}) for call in turn.calls]
            return Say(turn.text, [(name, CONCLUSION | given if name in asked else given) for name, given in calls])

        provider.model = answer
        proxy.http.post(CHAT, json=body).raise_for_status()
        yield


def test_recorded_runs_show_the_logs_figures(page, proxy, provider, data):
    runs = islice(read_recordings(data / "traces" / "rag_hotpotqa_agentprocessbench.jsonl"), 12)
    records = proxy.audit(sum(1 for run in runs for _ in play(proxy, provider, run, "test-model")))
    original, sent = (sum(line[f"input_tokens_{kind}"] for line in records) for kind in ("original", "sent"))
    for width, scheme in ((1200, "light"), (360, "dark")):
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(color_scheme=scheme)
        page.goto(f"{proxy.origin}/dashboard")
        expect(page.locator(".tiles")).to_contain_text(f"{original - sent:,} of {original:,}")
        assert page.evaluate("document.documentElement.scrollWidth") == width
    last = [line for line in records if line["conversation_id"] == records[-1]["conversation_id"]]
    page.get_by_role("button", name=last[0]["conversation_id"][:8]).click()
    expect(page.locator("dialog g > title")).to_have_text(
        [f"{r['turn']}: {r['input_tokens_original']:,} direct, {r['input_tokens_sent']:,} sent" for r in last]
    )


def test_a_conversations_plot_leaves_out_other_routes(page, start, provider):
    config = one_route(provider)
    config["routes"].append({"name": "direct", "upstream": "main", "policy": "passthrough"})
    proxy = start(config)
    for path in (CHAT, f"/routes/direct{CHAT}"):
        proxy.http.post(path, json=HELLO).raise_for_status()
    (name,) = {record["conversation_id"] for record in proxy.audit(2)}
    page.goto(f"{proxy.origin}/dashboard")
    page.get_by_role("button", name=name[:8]).first.click()
    expect(page.locator("dialog g > title")).to_have_count(1)


def test_a_mounted_page_with_a_key_goes_from_empty_to_scores(page, start, provider, monkeypatch):
    def mounted(config):
        inner = create_app(config)
        outer = FastAPI(lifespan=lambda _: inner.router.lifespan_context(inner))
        outer.mount("/llm", inner)
        return outer

    monkeypatch.setattr(servers, "create_app", mounted)
    proxy = start(one_route(provider, QRAE, client_keys="own"))
    proxy.url = f"{proxy.origin}/llm/v1"
    page.goto(f"{proxy.origin}/llm/dashboard")
    expect(page.locator("main")).to_contain_text(f"export OPENAI_BASE_URL={proxy.url}")

    agent = ChatAgent(proxy, key="own", model=HOSTILE)
    agent.step(provider, search("delta beta"), results=[FIRST])
    agent.step(provider, Say("Done."))
    page.get_by_role("button", name=proxy.audit(2)[0]["conversation_id"][:8]).click()
    expect(page.locator(".scores rect")).to_have_class(["direct", "sent", "direct", "sent"])
    expect(page.locator("main")).to_contain_text("<img src=x onerror=alert(1)>")
    assert not page.locator("img").count() and "painter" not in page.content()


@pytest.mark.parametrize("path", PATHS)
def test_without_keys_only_this_machines_user_is_let_in(proxy, path):
    async def from_elsewhere():
        transport = httpx.ASGITransport(proxy.app, client=("192.0.2.1", 1))  # no socket is opened
        return await httpx.AsyncClient(transport=transport).get(proxy.origin + path)

    assert proxy.http.get(path).status_code == 200
    assert asyncio.run(from_elsewhere()).status_code == 403
    foreign = {"origin": "null", "sec-fetch-site": "same-site", "host": "rebound.example", "x-forwarded-for": "::2"}
    assert [proxy.http.get(path, headers=[header]).status_code for header in foreign.items()] == [403] * 4


def test_a_key_that_a_browser_remembers_opens_the_pages_and_spends_nothing(start, provider):
    config = one_route(provider, upstream={"api_key": "held"}, client_keys="own")
    config["routes"].append({"name": "team", "upstream": "main", "client_keys": "team"})
    proxy = start(config)
    for path in PATHS:
        assert proxy.http.get(path).headers["www-authenticate"].startswith("Basic")
        assert proxy.http.get(path, auth=("", "team")).status_code == 401
        assert proxy.http.get(path, headers={"authorization": "Basic !"}).status_code == 401
        assert proxy.http.get(path, auth=("", "own")).status_code == 200
        assert proxy.http.get(path, headers={"authorization": "Bearer own"}).status_code == 200
    assert proxy.http.post(CHAT, json=HELLO, auth=("", "own")).status_code == 401 and not provider.received
