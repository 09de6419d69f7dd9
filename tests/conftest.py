import os
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.agents import AGENTS
from tests.support.servers import Provider, ProxyProcess, ProxyThread, one_route

MODELS = os.environ.get("HF_HOME") or str(
    Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "huggingface").expanduser()
)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=200)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def private_state_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "xdg"))
    monkeypatch.setenv("HF_HOME", MODELS)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def provider():
    server = Provider()
    yield server
    server.close()
    assert not server.refusals


@pytest.fixture
def start(tmp_path):
    """Starts a proxy with a config; those started with the same `folder` share their files."""
    started = []

    def start_proxy(config, *arguments, process=False, folder="proxy", **popen):
        kind = ProxyProcess if process else ProxyThread
        started.append(kind(tmp_path / folder, config, *arguments, **popen))
        return started[-1]

    yield start_proxy
    for proxy in started:
        proxy.close()


@pytest.fixture
def proxy(start, provider):
    return start(one_route(provider))


@pytest.fixture(
    params=[(name, stream) for name in AGENTS for stream in (False, True)],
    ids=lambda p: f"{p[0]}-{'stream' if p[1] else 'unary'}",
)
def make_agent(request):
    """Runs a scenario in each dialect, unary and streamed."""
    name, stream = request.param
    return lambda proxy, **options: AGENTS[name](proxy, stream, **options)


@pytest.fixture
def agent(make_agent, proxy):
    return make_agent(proxy)


@pytest.fixture(scope="session")
def data():
    """Public recordings, which are not part of the repository."""
    folder = Path(os.environ.get("GISTLINE_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("set GISTLINE_DATA to the folder of recordings")
    return folder
