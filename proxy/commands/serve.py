"""`gistline serve`"""

import asyncio
import socket
from argparse import Namespace

from gistline.adapters.text_files import InputError
from gistline.proxy.access import check_exposure
from gistline.proxy.config_file import load_config
from gistline.proxy.gateway import Gateway
from gistline.proxy.reporting.console import reserve_standard_output
from gistline.proxy.workers import run_workers


def run(options: Namespace) -> None:
    config = load_config(options.config)
    check_exposure(config, options.host)
    reserve_standard_output(config.audit)
    asyncio.run(Gateway(config).aclose())  # what would stop every worker is reported once, here
    listener = _listen(options.host, options.port)
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(options.host, options.host)
    url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
    print(f"gistline is listening on {url}. Point your agent at it:\n", flush=True)
    print(
        f"    export OPENAI_BASE_URL={url}/v1\n\nDashboard: {url}/dashboard\nAudit log: {config.audit.path}", flush=True
    )

    run_workers(config, options.config, options.host, listener, options.workers)


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on {host}:{port}: {error}") from None
    listener.set_inheritable(True)
    return listener
