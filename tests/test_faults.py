"""Each fault gives the right reply or a clear error: never a wrong or empty 200, and never another caller's state."""

import asyncio
import resource
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import openai
import pytest
from aiohttp import web

from tests.support.agents import ChatAgent, hits, search
from tests.support.servers import Raw, one_route, wait_for
from tests.test_concise import FACT, fold_first_result
from tests.test_relay import CHAT, HELLO, open_stream


def test_kill_9_under_load_loses_no_acknowledged_conclusion(start, provider):
    proxy = start(one_route(provider), process=True)

    def model(seen):
        owner, turn = seen.of("system")[0], len(seen.results)
        return search(f"q{turn}", f"Fact {turn} of {owner}." if turn else None)

    def work(agent):
        with suppress(openai.APIConnectionError):
            while True:
                agent.step(provider)

    provider.model = model
    agents = [ChatAgent(proxy, key=f"sk-{n}", system=f"agent{n}") for n in range(4)]
    with ThreadPoolExecutor(4) as pool:
        runs = pool.map(work, agents)
        wait_for(lambda: min(len(agent.history) for agent in agents) > 8)
        proxy.process.kill()
        list(runs)
    restarted = start(one_route(provider))
    for agent in agents:
        agent.proxy = restarted
        agent.ask()
        seen = provider.last.seen
        assert all("partial" in result for result in seen.results[:-1])
        assert seen.text.count("Fact") == seen.text.count(f"of {agent.system}.") == len(seen.results) - 1


def test_a_locked_state_file_loses_only_the_fold(agent, proxy, provider):
    agent.step(provider, search("first"))
    with sqlite3.connect(proxy.folder / "state.db") as other:
        other.execute("BEGIN EXCLUSIVE")
        assert agent.step(provider, search("second", FACT)).arguments == [{"query": "second"}]
    assert proxy.audit(2)[1]["decisions"][-1]["action"] == "not_saved"
    agent.ask()
    assert provider.last.seen.results == [hits("first"), hits("second")]


def test_a_corrupt_note_lets_the_request_through(proxy, provider):
    fold_first_result(agent := ChatAgent(proxy), provider)
    with sqlite3.connect(proxy.folder / "state.db") as other:
        other.execute("UPDATE notes SET value = x'c1c1'")
    assert agent.ask().text == "Done." and provider.last.body == agent.last_request


def test_a_full_disk_fails_no_request(start, provider):
    agent = ChatAgent(proxy := start(one_route(provider), process=True))
    agent.step(provider, search("first"))
    proxy.audit(1)
    resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, (1, -1))  # every write to a file now fails
    assert agent.step(provider, search("second", FACT)).arguments == [{"query": "second"}]
    assert agent.step(provider, search("third", "More.")).arguments == [{"query": "third"}]
    assert provider.last.seen.results == [hits("first"), hits("second")]
    resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, (-1, -1))
    agent.step(provider, search("fourth", "Yet more."))
    agent.ask()
    assert "partial" in provider.last.seen.results[2]


async def begin(request):
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    await response.write(b": keep-alive\n\n")


async def reset(request):
    await begin(request)
    request.transport.abort()
    return web.Response()


async def hang(request):
    await begin(request)
    await asyncio.sleep(60)


@pytest.mark.parametrize("is_rewriting", [False, True])
@pytest.mark.parametrize(
    "fault",
    [
        reset,
        hang,
        Raw(b"<html>Bad gateway</html>"),
        Raw(b""),
        Raw(b"{}"),
        Raw(b"\x00\xff garbage\n\n", content_type="text/event-stream"),
        Raw(b'data: {"type": "ping"}\n\n', content_type="text/event-stream"),
    ],
    ids=["reset", "hang", "html", "empty", "no-reply", "garbage", "ends-early"],
)
def test_a_broken_upstream_raises_in_the_client(make_agent, start, provider, fault, is_rewriting):
    agent = make_agent(provider)
    if is_rewriting:
        agent.step(provider, search("first"))  # directly, so that it cannot run into the short time-out
    agent.proxy = proxy = start(one_route(provider, upstream={"timeout": 0.5}))
    provider.will(fault)
    with pytest.raises(Exception):  # noqa: B017
        agent.ask()
    assert proxy.audit(1)[0]["status"] in (502, 504)


def test_a_slow_reader_holds_back_the_upstream_and_no_one_else(proxy, provider):
    written, cancelled = [0], threading.Event()

    async def flood(request):
        response = await open_stream(request)
        try:
            while written[0] < 2**28:
                await asyncio.wait_for(response.write(b": " + b"x" * 2**16 + b"\n\n"), 0.5)
                written[0] += 2**16
        finally:
            cancelled.set()

    provider.will(flood)
    with proxy.post_without_reading(CHAT, HELLO):
        wait_for(cancelled.is_set)
        assert written[0] < 2**26 and proxy.http.post(CHAT, json=HELLO).status_code == 200


def test_input_past_a_limit_is_refused_under_a_memory_cap(start, provider):
    proxy = start(one_route(provider), process=True)
    proxy.http.post(CHAT, json=HELLO)
    proxy.audit(1)
    with open(f"/proc/{proxy.process.pid}/statm") as memory:
        cap = int(memory.read().split()[0]) * resource.getpagesize() + 2**29
    resource.prlimit(proxy.process.pid, resource.RLIMIT_AS, (cap, cap))
    endless = (b" " * 2**20 for _ in range(1024))
    assert proxy.http.post(CHAT, content=endless).status_code == 413
    assert proxy.http.post(CHAT, content=b"[" * 2**24).status_code == 400
    assert proxy.http.post(CHAT, content=b'{"a":[' + b"{}," * 10**7 + b"{}]}").status_code == 413
    assert proxy.http.post(CHAT, json=HELLO).status_code == 200
