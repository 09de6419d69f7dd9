"""Runs the app in one process or several. SIGHUP reloads the config in each."""

import asyncio
import gc
import logging
import os
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import uvicorn
from fastapi import FastAPI
from uvicorn.supervisors import Multiprocess

from gistline.adapters.text_files import InputError
from gistline.proxy.access import check_exposure
from gistline.proxy.app import create_app
from gistline.proxy.cli import set_up_logging
from gistline.proxy.config import Config
from gistline.proxy.config_file import load_config
from gistline.proxy.gateway import Gateway
from gistline.proxy.reporting.console import attach_console

# A worker is a new interpreter, which learns these from its environment.
_CONFIG_VARIABLE, _HOST_VARIABLE = "_GISTLINE_WORKER_CONFIG", "_GISTLINE_WORKER_HOST"
log = logging.getLogger("gistline")


def run_workers(config: Config, path: Path | None, host: str, listener: socket.socket, workers: int) -> None:
    os.environ[_CONFIG_VARIABLE], os.environ[_HOST_VARIABLE] = str(path or ""), host
    _allow_many_connections()
    server = uvicorn.Config(
        f"{__name__}:worker_app",
        factory=True,
        workers=workers,
        log_level="warning",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        ws="none",
        timeout_keep_alive=75,
        timeout_graceful_shutdown=config.limits.drain_seconds,
    )
    if workers == 1:
        uvicorn.Server(server).run([listener])
    else:
        # Workers map their metrics into memory, and a mapped file on a full disk would kill them.
        in_memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
        with TemporaryDirectory(prefix="gistline-metrics-", dir=in_memory) as folder:
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
            _Supervisor(server, sockets=[listener]).run()


def worker_app() -> FastAPI:
    """Called on the worker's event loop."""
    set_up_logging()
    app, reloads = create_app(_checked_config()), set[asyncio.Task[None]]()
    attach_console(app.state.gateway)

    def on_hangup() -> None:
        reloads.add(task := asyncio.create_task(_reload(app.state.gateway)))
        task.add_done_callback(reloads.discard)

    if sys.platform != "win32":
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, on_hangup)
    # A request makes thousands of short-lived objects and hardly a cycle, so the collector's default is wasted work.
    gc.freeze()
    gc.set_threshold(20_000)
    log.info("Process %d is serving.", os.getpid())
    return app


def _checked_config() -> Config:
    path = os.environ[_CONFIG_VARIABLE]
    config = load_config(Path(path) if path else None)
    check_exposure(config, os.environ[_HOST_VARIABLE])
    return config


async def _reload(gateway: Gateway) -> None:
    try:
        await gateway.reload(_checked_config())
    except InputError as error:
        log.error("Keeping the old config. %s", error)


class _Supervisor(Multiprocess):
    def handle_hup(self) -> None:
        """uvicorn would restart the workers, which a bad config would not survive."""
        for worker in self.processes:
            if worker.pid:
                os.kill(worker.pid, signal.SIGHUP)

    def terminate_all(self) -> None:
        for listener in self.sockets:
            listener.close()  # or new connections would wait, unanswered, while the workers drain
        super().terminate_all()


def _allow_many_connections() -> None:
    """Each stream takes two file descriptors, and the usual soft limit is 1,024."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 2**16) if hard > 0 else 2**16), hard))
