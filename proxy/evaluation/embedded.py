"""A private proxy on loopback, for commands that drive one."""

import asyncio
import socket
from collections.abc import AsyncIterator, Generator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from secrets import token_hex
from tempfile import TemporaryDirectory

import aiohttp
import uvicorn

from gistline.adapters.text_files import read_records
from gistline.policies.conversation import Json
from gistline.proxy.app import create_app
from gistline.proxy.audit_config import AuditConfig
from gistline.proxy.config import Config, StateConfig

_NEVER = 2**30


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Generator[None, None, None]:
        yield  # Ctrl-C is the command's: its agents leave first, which cancels their calls


@dataclass(slots=True)
class EmbeddedProxy:
    client: aiohttp.ClientSession
    audit_path: Path

    async def audit(self, request_ids: list[str]) -> list[Json]:
        """A line is written after its reply has left, so this waits for the last ones."""
        while True:
            records = {record["request_id"]: record for _, record in read_records(self.audit_path)}
            if records.keys() >= set(request_ids):
                return [records[request_id] for request_id in request_ids]
            await asyncio.sleep(0.01)


@asynccontextmanager
async def embedded_proxy(config: Config) -> AsyncIterator[EmbeddedProxy]:
    """With a state and an audit log of its own, so that the user's are neither read nor changed."""
    client_key = token_hex()
    routes = tuple(route.model_copy(update={"client_keys": (), "shadow": 0, "control": 0}) for route in config.routes)
    with TemporaryDirectory() as folder, socket.create_server(("127.0.0.1", 0)) as listener:
        state = StateConfig(path=Path(folder, "state.db"))
        audit = AuditConfig(path=Path(folder, "audit.jsonl"), rotate_megabytes=_NEVER)  # it is read from one file
        app = create_app(
            config.model_copy(update={"state": state, "audit": audit, "client_keys": (client_key,), "routes": routes})
        )
        server = _Server(uvicorn.Config(app, log_config=None, ws="none"))
        serving = asyncio.create_task(server.serve([listener]))
        origin, headers = f"http://127.0.0.1:{listener.getsockname()[1]}", {"x-gistline-key": client_key}
        try:
            async with aiohttp.ClientSession(origin, headers=headers, timeout=aiohttp.ClientTimeout()) as client:
                yield EmbeddedProxy(client, audit.path)
        finally:
            server.should_exit = True
            await serving
