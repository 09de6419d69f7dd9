"""Which logs a command reads."""

from argparse import Namespace
from pathlib import Path

from gistline.adapters.text_files import InputError
from gistline.proxy.reporting.logs import STANDARD_STREAM, find_logs


def chosen_logs(options: Namespace) -> list[Path]:
    if options.logs:
        return find_logs(options.logs)
    from gistline.proxy.config_file import load_config  # slow to import

    if (path := load_config(options.config).audit.path) == STANDARD_STREAM:
        raise InputError("This config sends the audit to standard output. Name the file that collects it.")
    return find_logs([path])
