"""The collector counts objects and not bytes, so a large request must be freed without it."""

import gc

import pytest

from gistline.policies.conversation import Result
from tests.support.agents import search
from tests.support.servers import one_route, wait_for


@pytest.fixture
def without_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize(
    "route",
    [{"policy": "auto"}, {"policy": [{"type": "qrae", "scorer": "bm25"}, "concise"]}, {"shadow": True}],
    ids=["auto", "qrae+concise", "shadow"],
)
def test_a_finished_request_is_freed_at_once(make_agent, start, provider, without_collector, route, request):
    config = one_route(provider, prices={"test-model": {"input": 2, "output": 10}})
    config["routes"][0] |= route
    agent, topic = make_agent(proxy := start(config)), request.node.name
    for number in range(3):
        agent.step(provider, search(f"{topic} {number}", "A fact." if number else None))
    proxy.audit(3)
    assert wait_for(lambda: not any(type(held) is Result and topic in held.text for held in gc.get_objects()), 5)
