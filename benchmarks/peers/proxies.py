"""Starts Headroom or Kompact at its defaults, with telemetry off and every upstream at one origin on loopback."""

import os
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from gistline.adapters.litellm_files import litellm_file
from tests.support.servers import free_port, wait_for

BIN = Path(".venv-peers/bin").absolute()
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "OTEL_SDK_DISABLED": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "TIKTOKEN_CACHE_DIR": str(litellm_file("litellm_core_utils/tokenizers/__init__.py").parent),
}


def headroom(origin):
    providers = "openai", "anthropic", "gemini", "cloudcode", "vertex", "bedrock"
    upstreams = [f"--{provider}-api-url={origin}" for provider in providers]
    # A replay is faster than its default limit of 60 requests a minute.
    return [BIN / "headroom", "proxy", "--no-telemetry", "--no-subscription-tracking", "--no-rate-limit", *upstreams]


def kompact(origin):
    return [BIN / "kompact", "proxy", "--no-otel", f"--openai-base-url={origin}", f"--anthropic-base-url={origin}"]


@contextmanager
def serving(command):
    """Yields the process and a client. The empty home keeps the user's settings out and the peer's state in."""
    port = free_port()
    with tempfile.TemporaryDirectory() as home, Path(home, "console.log").open("w+") as log:
        environment = NO_TELEMETRY | {
            "HOME": home,
            "PATH": os.environ["PATH"],
            "OMP_NUM_THREADS": "1",
            "HEADROOM_OFFLINE": "1",
            "HEADROOM_BEACON": "off",
            "HEADROOM_UPDATE_CHECK": "off",
            "HF_HUB_OFFLINE": "1",
        }
        command = [*command, "--host=127.0.0.1", f"--port={port}"]
        process = subprocess.Popen(command, env=environment, cwd=home, stdout=log, stderr=log)
        headers = {"authorization": "Bearer sk-bench"}

        def is_up():
            assert process.poll() is None, Path(log.name).read_text()
            with suppress(httpx.TransportError):
                return client.get("/health")

        try:
            with httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=120) as client:
                wait_for(is_up, 120)
                yield process, client
        finally:
            process.terminate()
            process.wait()
