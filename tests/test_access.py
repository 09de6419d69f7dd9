"""The proxy is closed by default, and keys go only where they belong."""

import pytest

from gistline.proxy.cli import main
from tests.support.servers import Raw, one_route
from tests.test_relay import CHAT, HELLO


@pytest.fixture
def holding(start, provider):
    return start(one_route(provider, upstream={"api_key": "sk-held"}))


def test_a_held_key_replaces_the_clients(holding, provider):
    holding.http.post(CHAT, json=HELLO, headers={"x-api-key": "theirs", "cookie": "session=1"})
    assert provider.last.headers["authorization"] == "Bearer sk-held"
    assert not {"x-api-key", "cookie"} & set(provider.last.headers)


@pytest.mark.parametrize(
    "headers", [{"origin": "https://example.org"}, {"host": "example.org"}, {"sec-fetch-site": "cross-site"}]
)
def test_a_web_page_cannot_spend_the_key(holding, provider, headers):
    assert holding.http.post(CHAT, json=HELLO, headers=headers).status_code == 403
    assert not provider.received


def test_other_paths_get_the_held_key_only_if_listed(holding, provider):
    provider.will(Raw(b"{}"), Raw(b"{}"))
    holding.http.post("/v1/embeddings", json={"model": "e"})
    holding.http.get("/v1/files")
    assert ["authorization" in received.headers for received in provider.received] == [True, False]
    assert holding.http.get("/v1/models/%2e%2e/files").status_code == 404


def test_client_keys_are_required_and_never_forwarded(start, provider):
    proxy = start(one_route(provider, client_keys=["gl-1"]))
    assert proxy.http.post(CHAT, json=HELLO, headers={"authorization": "Bearer wrong"}).status_code == 401
    proxy.http.post(CHAT, json=HELLO, headers={"authorization": "Bearer gl-1"})
    assert "gl-1" not in str(provider.last.headers)
    proxy.http.post(CHAT, json=HELLO, headers={"authorization": "Bearer sk-own", "x-gistline-key": "gl-1"})
    assert provider.last.headers["authorization"] == "Bearer sk-own" and "gl-1" not in str(provider.last.headers)


def test_it_refuses_to_expose_a_held_key(holding, capsys):
    assert main(["serve", "--config", str(holding.config_path), "--host", "0.0.0.0", "--port", "0"]) == 1
    assert "client_keys" in capsys.readouterr().err
