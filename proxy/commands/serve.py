"""`gistline serve`"""

import asyncio
import os
import socket
from argparse import Namespace
from pathlib import Path

import uvicorn
from fastapi import FastAPI
from uvicorn.supervisors import Multiprocess

from gistline.adapters.text_files import InputError
from gistline.proxy.access import check_exposure
from gistline.proxy.app import create_app
from gistline.proxy.cli import set_up_logging
from gistline.proxy.config_file import load_config
from gistline.proxy.gateway import Gateway

_CONFIG_VARIABLE = "_GISTLINE_WORKER_CONFIG"


def worker_app() -> FastAPI:
    set_up_logging()
    path = os.environ[_CONFIG_VARIABLE]
    return create_app(load_config(Path(path) if path else None))


def run(options: Namespace) -> None:
    config = load_config(options.config)
    check_exposure(config, options.host)
    asyncio.run(Gateway(config).aclose())  # what would stop every worker is reported once, here
    listener = _listen(options.host, options.port)
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(options.host, options.host)
    url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
    print(f"gistline is listening on {url}. Point your agent at it:\n", flush=True)
    print(f"    export OPENAI_BASE_URL={url}/v1\n\nAudit log: {config.audit.path}", flush=True)

    os.environ[_CONFIG_VARIABLE] = str(options.config or "")
    server = uvicorn.Config(
        f"{__name__}:worker_app",
        factory=True,
        workers=options.workers,
        log_level="warning",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        ws="none",
        timeout_keep_alive=75,
    )
    if options.workers == 1:
        uvicorn.Server(server).run([listener])
    else:
        Multiprocess(server, sockets=[listener]).run()


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on {host}:{port}: {error}") from None
    listener.set_inheritable(True)
    return listener
