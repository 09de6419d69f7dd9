"""The command line."""

import argparse
import logging
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from gistline.adapters.cache_simulator import CACHE_MODELS
from gistline.adapters.json_body import parse_object
from gistline.adapters.text_files import InputError
from gistline.policies.conversation import Json
from gistline.policies.memory import StoreError
from gistline.policies.pricing import Price
from gistline.policies.upstream import ProxyError
from gistline.proxy.reporting.arguments import add_commands


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"`{text}` is not a whole number above 0")
    return int(text)


def whole(text: str) -> int:
    return 0 if text == "0" else positive(text)


def price(text: str) -> Price:
    try:
        return Price.model_validate(
            dict(zip(("input", "cache_read", "cache_write", "output"), text.split(","), strict=True))
        )
    except ValueError:
        raise argparse.ArgumentTypeError(f"`{text}` is not four prices, such as 2,0.2,2,8") from None


def not_blank(text: str) -> str:
    if not text.strip():
        raise argparse.ArgumentTypeError("it is empty")
    return text


def json_object(text: str) -> Json:
    if (fields := parse_object(text.encode(errors="replace"))) is None:
        raise argparse.ArgumentTypeError(f"`{text}` is not a JSON object")
    return fields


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

    add_commands(command, positive)

    replay = command("replay", "Show what a policy would have saved on recorded conversations.")
    replay.add_argument("files", nargs="+", type=Path, metavar="FILE", help="JSON Lines with `messages` and `tools`")
    replay.add_argument("--route", help="the route whose policy to use; default: chosen by model")
    replay.add_argument("--model", help="the model to replay as; default: an unpriced one")
    replay.add_argument("--policy", action="append", metavar="YAML", help="in place of the route's; repeat to compare")
    replay.add_argument("--price", type=price, metavar="IN,READ,WRITE,OUT", help="US dollars per million tokens")
    replay.add_argument("--cache", choices=CACHE_MODELS, help="the cache to simulate; default: by the model's profile")
    replay.add_argument("--conclusions", type=Path, metavar="FILE", help="recorded conclusions")
    replay.add_argument("--writer", metavar="MODEL", help="have this model, on its route, write the missing ones")
    replay.add_argument("--json", action="store_true", help="print JSON")

    calibrate = command("calibrate", "Find and validate a local model's attention heads.", with_config=False)
    calibrate.add_argument("model", type=not_blank, metavar="MODEL", help="a name on the Hugging Face Hub, or a folder")
    calibrate.add_argument("--data", type=Path, metavar="FILE", help="questions; default: a small built-in set")
    calibrate.add_argument("--count", type=positive, default=200, help="half choose and half validate; default: 200")
    calibrate.add_argument("--all-layers", action="store_true", help="default: the first two thirds, for speed")
    calibrate.add_argument("--device", help="default: CUDA, else MPS, else the CPU")
    calibrate.add_argument("--output", "-o", type=Path, metavar="FILE", help="default: where `serve` looks for it")

    rewrite = command("rewrite", "Expand one query, or a file of queries, with ThinkQE.")
    rewrite.add_argument("query", nargs="?", metavar="QUERY")
    rewrite.add_argument("--queries", type=Path, metavar="FILE", help="JSON Lines, TSV, CSV or one query a line")
    rewrite.add_argument("--qrels", type=Path, metavar="FILE", help="judgements to score the results against")
    rewrite.add_argument("--output", "-o", type=Path, metavar="FILE", help="write a TREC run")
    rewrite.add_argument("--route", help="default: chosen by model, else the first ThinkQE route")
    rewrite.add_argument("--model", help="default: the route's")
    rewrite.add_argument("--rounds", type=int, metavar="N", help="0 is plain retrieval; default: the route's")
    rewrite.add_argument("--top-k", type=positive, metavar="N", help="default: 10, and 100 for a file")
    rewrite.add_argument("--parallel", type=positive, default=4, metavar="N", help="queries; default: %(default)s")
    rewrite.add_argument("--json", action="store_true", help="print JSON")

    demo = command("demo", "Watch a small local model answer directly and through the proxy.", with_config=False)
    demo.add_argument(
        "--model", type=not_blank, default="HuggingFaceTB/SmolLM2-360M-Instruct", help="default: %(default)s"
    )

    evaluate = command("eval", "Run a search agent on questions, directly and through routes, and compare.")
    evaluate.add_argument("questions", type=Path, metavar="FILE", help="questions with answers and paragraphs")
    evaluate.add_argument("--model", help="default: the route's")
    evaluate.add_argument("--route", action="append", help="may be repeated; default: chosen by model")
    evaluate.add_argument("--count", type=positive, default=50, help="questions; default: %(default)s")
    evaluate.add_argument("--seed", type=int, default=0, help="draws the questions; default: %(default)s")
    evaluate.add_argument("--hits", type=positive, default=10, help="per search; default: %(default)s")
    evaluate.add_argument("--min-searches", type=whole, default=0, metavar="N", help="forced, for small models")
    evaluate.add_argument("--max-searches", type=positive, default=6, metavar="N", help="default: %(default)s")
    evaluate.add_argument("--parallel", type=positive, default=4, metavar="N", help="default: %(default)s")
    evaluate.add_argument("--request", type=json_object, default={}, metavar="JSON", help="more request fields")
    evaluate.add_argument("--transcripts", type=Path, metavar="FILE", help="write each run here")
    evaluate.add_argument("--json", action="store_true", help="print JSON")
    return parser


def set_up_logging() -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("gistline").setLevel(logging.INFO)


def main(arguments: Sequence[str] | None = None) -> int:
    options = build_parser().parse_args(arguments)
    set_up_logging()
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
