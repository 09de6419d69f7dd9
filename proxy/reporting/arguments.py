"""The arguments of `gistline report` and `gistline inspect`."""

import re
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

_LOGS = "logs with their rotated files, folders, or - for standard input; default: the config's"
_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def moment(text: str, is_end: bool = False) -> datetime:
    try:
        if ago := re.fullmatch(r"(\d+)([mhdw])", text):
            return datetime.now(UTC) - timedelta(**{_UNITS[ago[2]]: int(ago[1])})
        time = datetime.fromisoformat(text) + timedelta(days=is_end and len(text) <= len("2027-01-31"))
    except (ValueError, OverflowError):
        raise ArgumentTypeError(f"`{text}` is not a time such as 2027-01-31, 2027-01-31T09:00, 12h or 7d") from None
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def add_commands(command: Callable[[str, str], ArgumentParser], positive: Callable[[str], int]) -> None:
    report = command("report", "Show what was saved, by route, model, day and conversation.")
    report.add_argument("logs", nargs="*", type=Path, metavar="LOG", help=_LOGS)
    report.add_argument("--since", type=moment, metavar="TIME", help="a date or time in UTC, or an age such as 7d")
    report.add_argument("--until", type=partial(moment, is_end=True), metavar="TIME", help="a date includes its day")
    report.add_argument("--by", choices=("route", "model", "day", "conversation"), help="only this table")
    report.add_argument("--top", type=positive, default=10, metavar="N", help="rows in rankings; default: %(default)s")
    form = report.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print JSON")
    form.add_argument("--csv", action="store_true", help="print CSV; with `--by conversation`, of every conversation")

    inspect = command("inspect", "Show one conversation turn by turn, with each result's fate.")
    inspect.add_argument(
        "id", nargs="?", default="last", metavar="ID", help="the start of a conversation's or request's id, or `last`"
    )
    inspect.add_argument("logs", nargs="*", type=Path, metavar="LOG", help=_LOGS)
    inspect.add_argument("--turn", type=positive, metavar="N", help="only this turn")
    form = inspect.add_mutually_exclusive_group()
    form.add_argument("--diff", action="store_true", help="show prompts before and after; needs `audit.bodies`")
    form.add_argument("--json", action="store_true", help="print JSON")
