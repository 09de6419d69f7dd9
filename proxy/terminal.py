"""Tables for the terminal. Names come from clients and tools, so nothing in a cell is markup or a control code."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Column, Table
from rich.text import Text


def printable(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], title: str = "", text_columns: int = 1
) -> None:
    columns = [
        Column(name, justify="left" if at < text_columns else "right", overflow="fold")
        for at, name in enumerate(headers)
    ]
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for row in rows:
        table.add_row(*(Text(f"{cell:,}" if type(cell) is int else printable(str(cell))) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else 200)
    if title:
        console.print(Text(title, style="bold"))
    console.print(table)
    console.print()


@contextmanager
def progress(job: str, total: int) -> Iterator[Callable[[], None]]:
    """A bar on a terminal, and a line for each tenth in a log."""
    console = Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=console, disable=not console.is_terminal) as bar:
        task = bar.add_task(job, total=total)

        def advance() -> None:
            bar.advance(task)
            done = int(bar.tasks[0].completed)
            if not console.is_terminal and 10 * done // total > 10 * (done - 1) // total:
                print(f"{job}: {done}/{total}", file=sys.stderr, flush=True)

        yield advance


def percent(share: float | None) -> str:
    return "n/a" if share is None else f"{share:.1%}"


def dollars(amount: float | None) -> str:
    return "n/a" if amount is None else f"{'-' * (amount < 0)}${abs(amount):,.{2 if abs(amount) >= 1 else 4}f}"
