"""CPU per request of gistline, with ConCise, state and audit on, beside the LiteLLM proxy only relaying.

python -m benchmarks.overhead TRACES.jsonl... --litellm PATH_TO_LITELLM_COMMAND
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import yaml

from gistline.adapters.recordings import read_recordings
from gistline.proxy.terminal import print_table
from tests.support.servers import GISTLINE, free_port, wait_for

OFFLINE = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_TELEMETRY": "False", "DO_NOT_TRACK": "1"}
SMALL = {"model": "bench", "messages": [{"role": "user", "content": "word " * 200}]}


@contextmanager
def serving(command, port, health):
    process = subprocess.Popen(command, env=os.environ | OFFLINE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def is_up():
        with suppress(httpx.TransportError):
            return client.get(health)

    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", headers={"authorization": "Bearer sk-bench"}) as client:
            wait_for(is_up, 120)
            yield psutil.Process(process.pid), client
    finally:
        process.terminate()
        process.wait()


def gistline(folder, upstream, port):
    config = {
        "upstreams": {"mock": {"base_url": upstream}},
        "routes": [{"name": "bench", "upstream": "mock", "policy": "concise"}],
        "state": "state.db",
        "audit": "audit.jsonl",
    }
    (folder / "gistline.yaml").write_text(yaml.safe_dump(config))
    return [*GISTLINE, "serve", "--config", folder / "gistline.yaml", "--port", str(port)], port, "/healthz"


def litellm(folder, upstream, port, command):
    model = {
        "model_name": "bench",
        "litellm_params": {"model": "openai/bench", "api_base": upstream, "api_key": "none"},
    }
    config = {
        "model_list": [model],
        "litellm_settings": {"telemetry": False},
        "general_settings": {"master_key": "sk-bench"},
    }
    (folder / "litellm.yaml").write_text(yaml.safe_dump(config))
    return (
        [command, "--config", folder / "litellm.yaml", "--host", "127.0.0.1", "--port", str(port)],
        port,
        "/health/liveliness",
    )


def agent_turns(paths, runs):
    recordings = [recording for path in paths for recording in read_recordings(path)]
    for recording in random.Random(0).sample(recordings, min(runs, len(recordings))):
        for body, turn in recording.requests("bench"):
            yield {**body, "user": json.dumps(recording.messages[turn.start])}


def cpu_ms(process, client, bodies):
    before = sum(process.cpu_times()[:2])
    for body in bodies:
        response = client.post("/v1/chat/completions", json=body)
        assert response.status_code == 200, response.text
    time.sleep(0.5)  # work that is done after the reply counts too
    return (sum(process.cpu_times()[:2]) - before) * 1000 / len(bodies)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="+", type=Path)
    parser.add_argument("--litellm")
    parser.add_argument("--runs", type=int, default=100)
    options = parser.parse_args()
    loads = {
        "1 KB request": [SMALL] * 500,
        "Recorded agent turn": list(agent_turns(options.traces, options.runs)),
        "200-chunk stream": [{**SMALL, "stream": True}] * 100,
    }
    port, rows = free_port(), []
    upstream = f"http://127.0.0.1:{port}/v1"
    mock = serving([sys.executable, "-m", "benchmarks.mock_upstream", str(port)], port, "/")
    with tempfile.TemporaryDirectory() as folder, mock:
        proxies = {"gistline": gistline(Path(folder), upstream, free_port())}
        if options.litellm:
            proxies["LiteLLM"] = litellm(Path(folder), upstream, free_port(), options.litellm)
        for name, launch in proxies.items():
            with serving(*launch) as (process, client):
                cpu_ms(process, client, [SMALL] * 30)
                rows.append([name, *(f"{cpu_ms(process, client, bodies):.2f}" for bodies in loads.values())])
        folded = Path(folder, "audit.jsonl").read_text().count('"folded"')
    print_table(["CPU-ms", *loads], rows)
    print(f"{len(loads['Recorded agent turn'])} agent turns, in which gistline sent {folded:,} folded results.")


if __name__ == "__main__":
    main()
