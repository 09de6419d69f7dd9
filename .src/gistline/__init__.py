"""A proxy that lets a model read each search result once."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fastapi import FastAPI


def create_app(config: str | PathLike[str] | None = None) -> "FastAPI":
    """The proxy for a config file, as an ASGI app to serve or mount."""
    from gistline.proxy import app, config_file  # only now: `import gistline` stays quick for the command line

    return app.create_app(config_file.load_config(None if config is None else Path(config)))
