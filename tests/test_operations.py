"""Keys per route, readiness, limits, reloading and draining."""

import asyncio
import signal
import socket
import threading

import pytest
import yaml

from tests.support.servers import one_route, wait_for
from tests.test_relay import CHAT, CHUNK, HELLO, open_stream

DONE = b"data: [DONE]\n\n"


def held_stream(provider):
    """The next reply sends one chunk, and its end once the event is set."""
    release = threading.Event()

    async def stream(request):
        response = await open_stream(request)
        while not release.is_set():
            await asyncio.sleep(0.01)
        await response.write(DONE)
        return response

    provider.will(stream)
    return release


def test_a_routes_keys_open_that_route_alone(start, provider):
    config = one_route(provider, client_keys="general")
    config["routes"].insert(0, {"name": "team", "match": "team", "upstream": "main", "client_keys": "theirs"})
    proxy = start(config)

    def status(key, path=CHAT, model="m"):
        return proxy.http.post(
            path, json={**HELLO, "model": model}, headers={"authorization": f"Bearer {key}"}
        ).status_code

    assert [status("theirs", model="team"), status("general"), status("wrong")] == [200, 200, 401]
    assert "theirs" not in str([received.headers for received in provider.received])
    refused = [status("general", model="team"), status("general", f"/routes/team{CHAT}"), status("theirs")]
    assert [*refused, status("theirs", "/v1/embeddings"), status("theirs", "/v1/preview")] == [403] * 5
    listed = proxy.http.get("/v1/models", headers={"authorization": "Bearer theirs"}).json()["data"]
    assert [model["id"] for model in listed] == ["team"] and len(provider.received) == 2


def test_readiness_needs_every_local_model(start, provider, tmp_path):
    assert start(one_route(provider)).http.get("/readyz").status_code == 200
    config = one_route(provider, "passthrough")
    config["upstreams"]["main"] = {"type": "local", "model": str(tmp_path / "no" / "model")}
    proxy = start(config, folder="local")
    assert (proxy.http.get("/readyz").status_code, proxy.http.get("/healthz").status_code) == (503, 200)


@pytest.mark.parametrize("limits", [{"concurrent_requests": 1}, {"held_megabytes": 0.015}])
def test_past_a_limit_requests_are_refused_until_there_is_room(start, provider, limits):
    proxy, release = start(one_route(provider, limits=limits)), held_stream(provider)
    body = {**HELLO, "user": "x" * 10_000}
    with proxy.http.stream("POST", CHAT, json=body) as first:
        refused = proxy.http.post(CHAT, json=body)
        release.set()
        assert first.read() == CHUNK + DONE
    assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
    proxy.audit(2)
    assert proxy.http.post(CHAT, json=body).status_code == 200


def test_a_body_that_never_arrives_gets_a_408(start, provider):
    proxy = start(one_route(provider, limits={"body_seconds": 0.05}))
    with socket.create_connection(("127.0.0.1", proxy.port)) as client:
        client.sendall(b"POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{" % CHAT.encode())
        assert client.recv(100).startswith(b"HTTP/1.1 408")


@pytest.mark.parametrize("workers", [1, 2])
def test_reload_keeps_streams_and_survives_a_bad_file_and_sigterm_drains(start, provider, workers):
    proxy = start(config := one_route(provider), "--workers", str(workers), process=True)

    def reload(text, expected):
        before = proxy.log.read_text().count(expected)
        proxy.config_path.write_text(text)
        proxy.process.send_signal(signal.SIGHUP)
        wait_for(lambda: proxy.log.read_text().count(expected) == before + workers)

    wait_for(lambda: proxy.log.read_text().count("is serving") == workers)
    release = held_stream(provider)
    with proxy.http.stream("POST", CHAT, json=HELLO) as stream:
        config["upstreams"]["main"]["base_url"] = f"{provider.origin}/new/v1"
        reload(yaml.safe_dump({**config, "state": "state.db", "audit": "audit.jsonl"}), "Reloaded")
        reload("routes: [", "Keeping the old config")
        assert proxy.http.post(CHAT, json=HELLO).status_code == 200 and provider.last.path.startswith("/new/")
        proxy.process.terminate()
        wait_for(lambda: socket.socket().connect_ex(("127.0.0.1", proxy.port)))
        release.set()
        assert stream.read() == CHUNK + DONE
    proxy.process.wait(60)
    assert [record["status"] for record in proxy.audit(2)] == [200, 200]
