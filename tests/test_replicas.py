"""Replicas on Redis, and workers on SQLite, need no sticky sessions."""

import asyncio
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiohttp import web

from tests.support.agents import ChatAgent, hits, search
from tests.support.redis_server import RedisServer
from tests.support.servers import one_route, wait_for
from tests.support.wire import Say
from tests.test_bill import CACHED, decisions, run
from tests.test_concise import FACT, fold_first_result


@pytest.fixture
def redis(tmp_path):
    if not shutil.which("redis-server"):
        pytest.skip("needs redis-server")
    server = RedisServer(tmp_path)
    yield server
    server.stop()


def replicas(start, provider, redis, policy="concise", **top):
    return [start(one_route(provider, policy, state=redis.url, **top), folder=name) for name in "ab"]


def test_a_conversation_moves_between_replicas(make_agent, start, provider, redis):
    pair = replicas(start, provider, redis)
    agent = make_agent(pair[0])
    for number in range(4):
        agent.proxy = pair[number % 2]
        agent.step(provider, search(f"q{number}", f"Fact {number}." if number else None))
    stranger = agent.fork()
    stranger.key = "sk-other"
    agent.ask()
    assert ["partial" in result for result in provider.last.seen.results] == [True, True, True, False]
    stranger.ask()
    assert "Fact" not in provider.last.seen.text


def test_two_replicas_that_race_agree(start, provider, redis):
    pair = replicas(start, provider, redis, {"type": "concise", "mode": "two-stage"})
    agent, both_write = ChatAgent(pair[0]), threading.Barrier(2)
    agent.step(provider, search("first"))
    agent.step(provider, search("second"))
    twin = agent.fork()
    twin.proxy = pair[1]

    async def write(request):
        place = await asyncio.to_thread(both_write.wait, 20)
        return web.json_response({"choices": [{"message": {"content": f"Version {place}."}}]})

    provider.will(write, write)
    list(ThreadPoolExecutor(2).map(ChatAgent.ask, [agent, twin]))
    assert provider.last.raw == provider.received[-2].raw and "Version" in provider.last.seen.results[0]


def test_run_lengths_are_shared(start, provider, redis):
    first, second = replicas(start, provider, redis, "auto", prices={"test-model": CACHED})
    for number in range(20):
        run(ChatAgent(first, key=f"sk-{number}"), provider, [25])
    run(ChatAgent(second), provider, [25])
    assert decisions(second.audit(2)[1]) == [("not_asked", "would_not_pay")]


@pytest.mark.parametrize("fault", ["down", "hung"])
def test_redis_fails_and_comes_back(start, provider, redis, fault):
    agent = ChatAgent(proxy := start(one_route(provider, state=redis.url)))
    fold_first_result(agent, provider)
    redis.stop() if fault == "down" else redis.process.send_signal(signal.SIGSTOP)
    assert agent.fork().ask().text == "Done." and provider.last.seen.results == [hits("first"), hits("second")]
    assert proxy.audit(3)[2]["decisions"][0]["reason"] == "store_failed"
    assert proxy.http.get("/readyz").json()["state"] == "unavailable"
    redis.start() if fault == "down" else redis.process.send_signal(signal.SIGCONT)
    wait_for(lambda: proxy.http.get("/readyz").json()["state"] == "ok")
    agent.ask()
    assert FACT in provider.last.seen.text


def test_workers_share_a_sqlite_file(start, provider):
    proxy = start(one_route(provider), "--workers", "2", process=True)

    def model(seen):
        searches = len(seen.results)
        if searches == 4:
            return Say(str(sum("partial" in result for result in seen.results)))
        return search(f"q{searches}", FACT if searches else None)

    def folds(number):
        agent = ChatAgent(proxy, key=f"sk-{number}")
        while (turn := agent.step(provider)).calls:
            pass
        return turn.text

    provider.model = model
    assert list(ThreadPoolExecutor(6).map(folds, range(12))) == ["3"] * 12
    assert len(proxy.audit(60)) == 60
