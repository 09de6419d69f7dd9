"""The command line."""

import argparse
import logging
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from gistline.adapters.text_files import InputError
from gistline.policies.memory import StoreError
from gistline.policies.upstream import ProxyError


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"`{text}` is not a whole number above 0")
    return int(text)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="gistline", description="A proxy that lets a model read each result once.")
    parser.add_argument("--version", action="version", version=f"gistline {version('gistline')}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, job: str, with_config: bool = True) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=job, description=job)
        if with_config:
            added.add_argument("--config", "-c", type=Path, metavar="FILE", help="the YAML config")
        return added

    serve = command("serve", "Run the proxy. With no config it forwards to OpenAI and Anthropic.")
    serve.add_argument("--host", default="127.0.0.1", help="default: %(default)s")
    serve.add_argument("--port", type=int, default=8484, help="default: %(default)s")
    serve.add_argument("--workers", type=positive, default=1, metavar="N", help="processes; default: %(default)s")

    command("check", "Validate a config.", with_config=False).add_argument("file", type=Path)

    replay = command("replay", "Show what a policy would have saved on recorded conversations.")
    replay.add_argument("files", nargs="+", type=Path, metavar="FILE", help="JSON Lines with `messages` and `tools`")
    replay.add_argument("--route", help="the route whose policy to use; default: chosen by model")
    replay.add_argument("--model", help="the model to replay as; default: an unpriced one")
    replay.add_argument("--conclusions", type=Path, metavar="FILE", help="recorded conclusions")
    replay.add_argument("--writer", metavar="MODEL", help="have this model, on its route, write the missing ones")
    replay.add_argument("--json", action="store_true", help="print JSON")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = build_parser().parse_args(arguments)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("gistline").setLevel(logging.INFO)
    try:
        import_module(f"gistline.proxy.commands.{options.command}").run(options)
    except (InputError, StoreError, ProxyError) as error:
        print(error, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python reports it again on exit
    return 0
