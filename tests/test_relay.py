"""A request that needs no edit, and its response, pass as they are."""

import asyncio
import json
import threading

import pytest
from aiohttp import web

from tests.support.agents import ChatAgent, ResponsesAgent, hits, search
from tests.support.servers import Raw, free_port, one_route, wait_for
from tests.test_concise import fold_first_result

CHAT = "/v1/chat/completions"
HELLO = {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}
CHUNK = b'data: {"id":"1","choices":[{"index":0,"delta":{"content":"Hi"}}]}\n\n'


async def open_stream(request):
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    await response.write(CHUNK)
    return response


def test_bytes_status_and_headers_pass_both_ways(proxy, provider):
    body = b'{ "messages": [{"role":"user","content":"\\ud83d caf\\u00e9"}],\n "model":"m", "novel": 1e2}'
    provider.will(Raw(b'{"error":  {"message": "slow"}}', 429, headers={"Retry-After": "7", "X-Request-Id": "req_1"}))
    response = proxy.http.post(
        f"{CHAT}?api-version=1", content=body, headers={"authorization": "Bearer k", "x-mine": "1"}
    )
    assert (provider.last.raw, provider.last.path) == (body, f"{CHAT}?api-version=1")
    assert (provider.last.headers["authorization"], provider.last.headers["x-mine"]) == ("Bearer k", "1")
    assert (response.status_code, response.content) == (429, b'{"error":  {"message": "slow"}}')
    assert (response.headers["retry-after"], response.headers["x-request-id"]) == ("7", "req_1")
    assert proxy.audit(1)[0]["request_id"] == response.headers["x-gistline-request-id"]


def recordings(data):
    for path in sorted((data / "wire").glob("*.json")):
        recording = json.loads(path.read_text())
        body = recording["response_body"]
        raw = (body if isinstance(body, str) else json.dumps(body)).encode()
        endpoint = next(end for end in ("chat/completions", "responses", "messages") if end in recording["path"])
        yield endpoint, recording["request"], Raw(raw, recording["status"], recording["content_type"])


def test_recorded_exchanges_come_through_unchanged(proxy, provider, data):
    for endpoint, request, reply in recordings(data):
        provider.will(reply)
        sent = json.dumps(request).encode()
        response = proxy.http.post(f"/v1/{endpoint}", content=sent, headers={"content-type": "application/json"})
        assert (provider.last.raw, response.status_code, response.content) == (sent, reply.status, reply.body)
    assert len(provider.received) > 40


def test_recorded_replies_are_unchanged_while_the_proxy_is_filtering(agent, proxy, provider, data):
    agent.step(provider, search("first"))
    agent.ask()
    endpoint = provider.last.path.removeprefix("/v1/")
    replies = [reply for path, _, reply in recordings(data) if path == endpoint and reply.status == 200]
    for reply in replies:
        provider.will(reply)
        assert proxy.http.post(f"/v1/{endpoint}", json=agent.last_request).content == reply.body
        assert "gistline_recall" in provider.last.seen.tools
    assert replies


@pytest.mark.parametrize("is_rewriting", [False, True])
def test_chunks_leave_as_they_arrive(proxy, provider, is_rewriting):
    agent, client_has_it = ChatAgent(proxy), threading.Event()
    if is_rewriting:
        fold_first_result(agent, provider)
    agent.ask()

    async def slow(request):
        response = await open_stream(request)
        await asyncio.to_thread(client_has_it.wait, 20)
        await response.write(b"data: [DONE]\n\n" if client_has_it.is_set() else b"late")
        return response

    provider.will(slow)
    with proxy.http.stream("POST", CHAT, json={**agent.last_request, "stream": True}) as response:
        chunks = response.iter_raw()
        assert next(chunks) == CHUNK
        client_has_it.set()
        assert b"".join(chunks) == b"data: [DONE]\n\n"


@pytest.mark.parametrize("streamed", [False, True])
def test_a_client_that_leaves_cancels_the_upstream_call(proxy, provider, streamed):
    waiting, cancelled = threading.Event(), threading.Event()

    async def endless(request):
        try:
            if streamed:
                await open_stream(request)
            waiting.set()
            await asyncio.sleep(60)
        finally:
            cancelled.set()

    provider.will(endless)
    with proxy.post_without_reading(CHAT, HELLO):
        wait_for(waiting.is_set)
    wait_for(cancelled.is_set)
    assert proxy.audit(1)[0]["status"] == 499


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b'{"model": "m", ', 400, "not valid JSON"),
        (b"", 400, "not valid JSON"),
        (b'{"model": "\xff"}', 400, "not valid JSON"),
        (b"[]", 400, "JSON object"),
        (b'{"messages": []}', 400, "`model`"),
        (b'{"model": "m"}', 400, "`messages`"),
        (b'{"model": "m", "messages": ["hi"]}', 400, "`messages[0]`"),
        (b'{"model": "m", "messages": [{"role": []}]}', 400, "`messages[0].role`"),
        (b'{"model": "m", "messages": [{"role": "user", "content": 7}]}', 400, "`messages[0].content`"),
        (b'{"model": "m", "messages": [{"role": "user"}], "tools": "x"}', 400, "`tools`"),
        (b'{"model": "other", "messages": [{"role": "user", "content": "hi"}]}', 404, "`other`"),
        (b'{"a":' * 200 + b"1" + b"}" * 200, 400, "nested"),
        (b"[" * 200_000, 400, "nested"),
        (b" " * 2**21, 413, "1 MB"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_requests_get_an_error_that_names_the_cause(start, provider, body, status, cause):
    config = one_route(provider, limits={"body_megabytes": 1})
    config["routes"][0]["match"] = "m"
    proxy = start(config)
    response = proxy.http.post(CHAT, content=body)
    assert response.status_code == status and cause in response.json()["error"]["message"]
    assert proxy.audit(1)[0]["status"] == status and not provider.received


def test_a_dead_upstream_gets_502_and_a_silent_one_504(start, provider):
    async def silent(request):
        await asyncio.sleep(60)

    provider.will(silent)
    slow = start(one_route(provider, upstream={"timeout": 0.05}))
    dead = start(one_route(provider, upstream={"base_url": f"http://127.0.0.1:{free_port()}/v1"}), folder="dead")
    assert slow.http.post(CHAT, json=HELLO).status_code == 504
    assert dead.http.post(CHAT, json=HELLO).json()["error"]["code"] == "upstream_unreachable"


def stream_of(*deltas):
    events = [json.dumps({"id": "1", "choices": [{"index": 0, "delta": delta}]}) for delta in deltas]
    return Raw("".join(f"data: {event}\n\n" for event in [*events, "[DONE]"]).encode(), content_type="text/plain")


@pytest.mark.parametrize(
    "pieces", [[{"conclusion": "Ghent.", "query": "x"}], ["{}", '{"conclusion": "Ghent.", "query": "x"}']]
)
def test_streams_of_servers_that_bend_the_format(proxy, provider, pieces):
    agent = ChatAgent(proxy)
    fold_first_result(agent, provider)
    agent.ask()

    def call(name, arguments):
        return {"tool_calls": [{"index": 0, "id": "c", "function": {"name": name, "arguments": arguments}}]}

    provider.will(stream_of(call("gistline_recall", "{}")), stream_of(*(call("search", piece) for piece in pieces)))
    text = proxy.http.post(CHAT, json={**agent.last_request, "stream": True}).text
    assert "query" in text and "Ghent" not in text and "gistline" not in text


def events_in(response):
    return [json.loads(line[6:]) for line in response.text.splitlines() if line.startswith("data: {")]


def edited_request_of(agent, provider):
    agent.step(provider, search("first"))
    agent.ask()
    return {**agent.last_request, "stream": True}


def test_calls_numbered_from_one_stay_apart(proxy, provider):
    request, arguments = edited_request_of(ChatAgent(proxy), provider), '{"conclusion": "Ghent.", "query": "x"}'
    calls = [{"index": at, "id": f"c{at}", "function": {"name": "search", "arguments": arguments}} for at in (1, 2)]
    provider.will(stream_of(*({"tool_calls": [call]} for call in calls)))
    shown = [event["choices"][0]["delta"]["tool_calls"][0] for event in events_in(proxy.http.post(CHAT, json=request))]
    assert [(call["index"], json.loads(call["function"]["arguments"])) for call in shown] == [
        (1, {"query": "x"}),
        (2, {"query": "x"}),
    ]


def test_responses_items_without_an_index_are_filtered(proxy, provider):
    def stream(*calls):
        items = [
            {"type": "function_call", "call_id": f"c{at}", "name": name, "arguments": arguments}
            for at, (name, arguments) in enumerate(calls)
        ]
        events = []
        for item in items:
            events.append({"type": "response.output_item.added", "item": {**item, "arguments": ""}})
            delta = {"item_id": item["call_id"], "delta": item["arguments"]}
            events.append({"type": "response.function_call_arguments.delta", **delta})
        events += [{"type": "response.output_item.done", "item": item} for item in items]
        events.append({"type": "response.completed", "response": {"id": "r", "output": items}})
        body = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
        return Raw(body.encode(), content_type="text/event-stream")

    request = edited_request_of(ResponsesAgent(proxy), provider)
    searches = [("search", json.dumps({"conclusion": "Ghent.", "query": query})) for query in "ab"]
    provider.will(stream(("gistline_recall", '{"id": "r000001"}')), stream(*searches))
    response = proxy.http.post("/v1/responses", json=request)
    output = events_in(response)[-1]["response"]["output"]
    assert [json.loads(item["arguments"]) for item in output] == [{"query": "a"}, {"query": "b"}]
    assert "Ghent" not in response.text and "gistline" not in response.text


def test_a_providers_own_usage_fields_cover_hidden_rounds(proxy, provider):
    def reply(**message):
        usage = {"prompt_tokens": 9, "cost": 0.25, "completion_tokens_details": {"reasoning_tokens": 4}}
        return Raw(json.dumps({"choices": [{"message": message}], "usage": usage}).encode())

    request = edited_request_of(ChatAgent(proxy), provider) | {"stream": False}
    recall = {"id": "c", "function": {"name": "gistline_recall", "arguments": "{}"}}
    provider.will(reply(tool_calls=[recall]), reply(content="Done."))
    usage = proxy.http.post(CHAT, json=request).json()["usage"]
    assert usage == {"prompt_tokens": 18, "cost": 0.5, "completion_tokens_details": {"reasoning_tokens": 8}}


@pytest.mark.parametrize(
    ("path", "model", "sent"),
    [("embeddings", "embedder", "embedder"), ("embeddings", "alias", "pinned"), ("completions", "any", "pinned")],
)
def test_a_routes_model_replaces_only_its_own_kind(start, provider, path, model, sent):
    config = one_route(provider)
    config["routes"][0] |= {"match": ["alias", "*"], "model": "pinned"}
    provider.will(Raw(b"{}"))
    start(config).http.post(f"/v1/{path}", json={"model": model})
    assert provider.last.body["model"] == sent


def test_an_infinite_log_probability_is_relayed(proxy, provider):
    reply = b'{"choices": [{"message": {"content": "a"}, "logprobs": {"content": [{"logprob": -Infinity}]}}]}'
    provider.will(Raw(reply))
    assert proxy.http.post(CHAT, json=HELLO).content == reply


def test_the_off_header_sends_the_request_as_it_came(proxy, provider):
    agent = ChatAgent(proxy)
    fold_first_result(agent, provider)
    agent.options = {"extra_headers": {"x-gistline-policy": "passthrough"}}
    agent.ask()
    assert provider.last.seen.results == [hits("first"), hits("second")]
    assert "x-gistline-policy" not in provider.last.headers and agent.headers["x-gistline-policy"] == "passthrough"


def test_preview_shows_what_is_then_sent_and_calls_nothing(proxy, provider):
    agent = ChatAgent(proxy)
    fold_first_result(agent, provider)
    agent.ask()
    preview = proxy.http.post(
        "/v1/preview", json=agent.last_request, headers={"authorization": "Bearer sk-test"}
    ).json()
    assert preview["request"] == provider.last.body and len(provider.received) == 3
    assert [decision["action"] for decision in preview["decisions"]] == ["folded", "kept"]


def test_routes_by_model_and_by_url(start, provider):
    config = one_route(provider)
    config["routes"].insert(0, {"name": "fast", "match": ["quick", "mini-*"], "upstream": "main", "model": "real"})
    proxy = start(config)
    for path, model, sent in [(CHAT, "mini-2", "real"), (CHAT, "big", "big"), (f"/routes/fast{CHAT}", "big", "real")]:
        proxy.http.post(path, json={**HELLO, "model": model})
        assert provider.last.body["model"] == sent
    assert "did you mean `fast`" in proxy.http.post(f"/routes/fsat{CHAT}", json=HELLO).text
    provider.will(Raw(b'{"data": [{"id": "big"}]}'))
    assert [model["id"] for model in proxy.http.get("/v1/models").json()["data"]] == ["quick", "big"]


def test_other_paths_are_forwarded(proxy, provider):
    provider.will(Raw(b"vector"), Raw(b"stored"), Raw(b"\x00\x01", content_type="application/octet-stream"))
    assert proxy.http.post("/v1/embeddings", json={"model": "e", "input": "x"}).content == b"vector"
    assert proxy.http.post("/v1/files", files={"file": b"x" * 300_000}).content == b"stored"
    assert b"x" * 300_000 in provider.last.raw
    assert proxy.http.get("/v1/files/f%201/content?a=b%20c").content == b"\x00\x01"
    assert provider.last.path == "/v1/files/f%201/content?a=b%20c"
