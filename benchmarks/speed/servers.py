"""Starts each server on loopback, and reads its CPU time and memory."""

import http.client
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import yaml

from benchmarks.peers import proxies
from tests.support.agents import passage
from tests.support.servers import GISTLINE, free_port, wait_for

KEY = "sk-bench"
ROUTES = {
    "concise": {"policy": "concise"},
    "passthrough": {"policy": "passthrough"},
    "auto": {"policy": "auto"},
    "qrae": {"policy": {"type": "qrae", "scorer": "bm25"}},
    "shadow": {"policy": "concise", "shadow": True},
    "thinkqe": {"policy": {"type": "thinkqe", "corpus": "passages", "cache": False}},
}


@dataclass
class Server:
    origin: str
    process: psutil.Process
    start_seconds: float
    folder: Path | None = None

    def family(self):
        return [self.process, *self.process.children(recursive=True)]

    def megabytes(self):
        return sum(process.memory_info().rss for process in self.family()) / 2**20

    def cpu_seconds_once_idle(self):
        """Work that follows a reply counts too. These are Linux's clocks for a process; /proc ticks only in 10 ms."""
        clocks, before = [~process.pid << 3 | 2 for process in self.family()], -1
        while (now := sum(map(time.clock_gettime, clocks))) - before > 0.002:
            before = now
            time.sleep(0.03)
        return now

    def audit_lines(self):
        return (self.folder / "audit.jsonl").read_bytes().splitlines()


@contextmanager
def temporary_folder():
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@contextmanager
def serving(command, port, folder, health="/healthz"):
    def answers():
        assert process.poll() is None, Path(log.name).read_text()
        with suppress(OSError), closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("GET", health)
            return connection.getresponse()

    environment = proxies.NO_TELEMETRY | {"HOME": str(folder), "PATH": os.environ["PATH"]}
    environment |= {"LITELLM_TELEMETRY": "False", "PYTHONPATH": os.environ.get("PYTHONPATH", "")}
    with (folder / "console.log").open("w") as log:
        started = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), env=environment, stdout=log, stderr=log)
        try:
            wait_for(answers, 120)
            yield Server(f"http://127.0.0.1:{port}", psutil.Process(process.pid), time.perf_counter() - started, folder)
        finally:
            process.terminate()
            process.wait()


@contextmanager
def module(name, *arguments):
    port = free_port()
    command = [sys.executable, "-m", f"benchmarks.speed.{name}", port, *arguments]
    with temporary_folder() as folder, serving(command, port, folder) as server:
        yield server


def relay(upstream):
    return module("relay", upstream.origin)


@contextmanager
def gistline(upstream, routes=("concise",), state="state.db"):
    config = {
        "upstreams": {"mock": {"base_url": f"{upstream.origin}/v1"}},
        "routes": [{"name": name, "upstream": "mock", **ROUTES[name]} for name in routes],
        "prices": {"bench": {"input": 2, "cache_read": 0.2, "output": 10}},
        "state": state,
        "audit": "audit.jsonl",
    }
    with temporary_folder() as folder:
        if "thinkqe" in routes:
            config["corpora"] = {"passages": {"path": "corpus.jsonl"}}
            lines = (json.dumps({"id": str(number), "text": passage(number)}) for number in range(1000))
            (folder / "corpus.jsonl").write_text("\n".join(lines))
        (path := folder / "gistline.yaml").write_text(yaml.safe_dump(config))
        with serving([*GISTLINE, "serve", "--config", path, "--port", port := free_port()], port, folder) as server:
            yield server


@contextmanager
def litellm(upstream, program):
    target = {"model": "openai/bench", "api_base": f"{upstream.origin}/v1", "api_key": "none"}
    config = {
        "model_list": [{"model_name": "bench", "litellm_params": target}],
        "litellm_settings": {"telemetry": False},
        "general_settings": {"master_key": KEY},
    }
    with temporary_folder() as folder:
        (path := folder / "litellm.yaml").write_text(yaml.safe_dump(config))
        command = [program, "--config", path, "--host", "127.0.0.1", "--port", port := free_port()]
        with serving(command, port, folder, "/health/liveliness") as server:
            yield server


@contextmanager
def headroom(upstream):
    started = time.perf_counter()
    with proxies.serving([*proxies.headroom(upstream.origin), "--no-cache"]) as (process, client):
        yield Server(str(client.base_url).rstrip("/"), psutil.Process(process.pid), time.perf_counter() - started)
