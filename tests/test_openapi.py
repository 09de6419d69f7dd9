"""The proxy's own endpoints do what /openapi.json says."""

import json

import pytest
import schemathesis
from aiohttp import web
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from schemathesis.specs.openapi.checks import positive_data_acceptance, unsupported_method

from gistline.proxy.openapi import document
from tests.support.agents import passage
from tests.support.servers import one_route

OPERATIONS = [(path, method) for path, methods in document()["paths"].items() for method in methods]
# A schema cannot say which models have a route, and other methods on a /v1 path are the upstream's to judge.
NOT_PROMISED = [positive_data_acceptance, unsupported_method]


async def answer(request):
    choice = {"message": {"content": "The river flows past the town."}, "finish_reason": "stop"}
    return web.json_response({"choices": [choice], "data": [{"id": "listed"}]})


@pytest.fixture
def proxy(start, provider, tmp_path):
    (corpus := tmp_path / "corpus.jsonl").write_text(json.dumps({"id": "1", "text": passage(1)}))
    config = one_route(provider, corpora={"papers": {"path": str(corpus)}})
    policy = {"type": "thinkqe", "corpus": "papers", "samples": 1}
    config["routes"].insert(0, {"name": "q", "match": "q", "upstream": "main", "model": "m", "policy": policy})
    provider.model = answer
    proxy = start(config)
    # Wait for the index. NumPy loads it with `ast`, which two threads cannot use at once on early Python 3.11.
    proxy.http.post("/v1/query/rewrite", json={"model": "q", "query": "river", "rounds": 0}).raise_for_status()
    return proxy


@pytest.mark.parametrize(("path", "method"), OPERATIONS)
def test_responses_fit_the_description(proxy, path, method):
    operation, statuses = schemathesis.openapi.from_url(f"{proxy.origin}/openapi.json")[path][method], set()
    modes = list(schemathesis.GenerationMode) if method == "post" else [schemathesis.GenerationMode.POSITIVE]

    @settings(max_examples=30, suppress_health_check=list(HealthCheck))
    @given(st.one_of(operation.as_strategy(generation_mode=mode) for mode in modes))
    def check(case):
        statuses.add(case.call_and_validate(excluded_checks=NOT_PROMISED).status_code)

    check()
    assert 200 in statuses
