"""Real servers on loopback: a scripted provider, and the proxy in a thread or in a process of its own."""

import asyncio
import json
import random
import re
import socket
import subprocess
import sys
import threading
import time
from dataclasses import dataclass, field

import httpx
import uvicorn
import yaml
from aiohttp import web

from gistline.proxy.app import create_app
from gistline.proxy.config_file import load_config
from tests.support.wire import Say, wire_for


def wait_for(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@dataclass
class Raw:
    """A response given byte for byte."""

    body: bytes
    status: int = 200
    content_type: str = "application/json"
    headers: dict = field(default_factory=dict)


@dataclass
class Received:
    method: str
    path: str
    headers: dict
    raw: bytes

    @property
    def body(self):
        return json.loads(self.raw)

    @property
    def seen(self):
        return wire_for(self.path, self.headers).see(self.body)


class Provider:
    """Answers from `script`, then from `model`. Like a real provider, it refuses a request that breaks the rules."""

    def __init__(self):
        self.reset()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        app = web.Application(client_max_size=2**27)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1, access_log=None)
        self._call(self._runner.setup())
        self._call(web.TCPSite(self._runner, "127.0.0.1", 0).start())
        self.origin = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        self.url = f"{self.origin}/v1"

    def reset(self, seed=0):
        self.script, self.received, self.refusals = [], [], []
        self.model = lambda seen: Say("Done.")
        self.random = random.Random(seed)

    def will(self, *replies):
        """Each is a `Say`, a `Raw`, a function of what the model sees, or an aiohttp handler."""
        self.script += replies

    @property
    def last(self):
        return self.received[-1]

    def close(self):
        self._call(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _handle(self, request):
        headers = {name.lower(): value for name, value in request.headers.items()}
        received = Received(request.method, request.raw_path, headers, await request.read())
        self.received.append(received)
        reply = self.script.pop(0) if self.script else self.model
        if asyncio.iscoroutinefunction(reply):
            return await reply(request)
        if not isinstance(reply, Raw):
            reply = self._answer(received, reply)
        if "event-stream" not in reply.content_type:
            headers = {"content-type": reply.content_type, **reply.headers}
            return web.Response(body=reply.body, status=reply.status, headers=headers)
        response = web.StreamResponse(headers={"content-type": reply.content_type, **reply.headers})
        await response.prepare(request)
        position = 0
        while position < len(reply.body):
            size = self.random.choice((1, 2, 7, 60, 300, 2000))
            await response.write(reply.body[position : position + size])
            await asyncio.sleep(0)
            position += size
        return response

    def _answer(self, received, reply):
        wire, body = wire_for(received.path, received.headers), received.body
        try:
            wire.check(body)
        except AssertionError as broken:
            self.refusals.append(str(broken))
            return Raw(json.dumps(wire.error(str(broken))).encode(), 400)
        say = reply(wire.see(body)) if callable(reply) else reply
        if isinstance(say, Raw):
            return say
        if body.get("stream"):
            return Raw(wire.stream(say, body, self.random), content_type="text/event-stream")
        return Raw(json.dumps(wire.whole(say, body, self.random)).encode())


class _Proxy:
    def __init__(self, folder, config):
        folder.mkdir(exist_ok=True)
        self.folder, self.config_path = folder, folder / "gistline.yaml"
        self.config_path.write_text(yaml.safe_dump({"state": "state.db", "audit": "audit.jsonl", **config}))

    def _connect(self, port):
        self.port, self.origin = port, f"http://127.0.0.1:{port}"
        self.url = f"{self.origin}/v1"
        self.http = httpx.Client(base_url=self.origin, timeout=120, trust_env=False, verify=False)

    def post_without_reading(self, path, body):
        """The open socket."""
        client, text = socket.create_connection(("127.0.0.1", self.port)), json.dumps(body)
        client.sendall(f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(text)}\r\n\r\n{text}".encode())
        return client

    def audit(self, count):
        """The log, once it has `count` lines: a line is written after its reply has left."""

        def lines():
            found = (self.folder / "audit.jsonl").read_bytes().split(b"\n")[:-1]
            return found if len(found) >= count else None

        return [json.loads(line) for line in wait_for(lines)]


class ProxyThread(_Proxy):
    def __init__(self, folder, config):
        super().__init__(folder, config)
        listener = socket.create_server(("127.0.0.1", 0))
        self.app = create_app(load_config(self.config_path))
        self._server = uvicorn.Server(uvicorn.Config(self.app, log_config=None, ws="none"))
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()
        wait_for(lambda: self._server.started)
        self._connect(listener.getsockname()[1])

    def close(self):
        self.http.close()
        self._server.should_exit = True


class ProxyProcess(_Proxy):
    def __init__(self, folder, config, *arguments, **popen):
        super().__init__(folder, config)
        command = [*GISTLINE, "serve", "--config", self.config_path, "--port", "0", *arguments]
        self.log = folder / "console.log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, **popen)
        port = wait_for(lambda: self.process.poll() or re.search(r"listening on \S+:(\d+)", self.log.read_text()))
        assert self.process.poll() is None, self.log.read_text()
        self._connect(int(port[1]))
        self.http.get("/healthz").raise_for_status()

    def close(self):
        self.http.close()
        self.process.terminate()
        self.process.wait(60)


GISTLINE = [sys.executable, "-c", "from gistline.proxy.cli import main; raise SystemExit(main())"]


def one_route(provider, policy="concise", upstream=None, **top):
    return {
        "upstreams": {"main": {"type": "openai", "base_url": provider.url, **(upstream or {})}},
        "routes": [{"name": "research", "match": "*", "upstream": "main", "policy": policy}],
        **top,
    }
