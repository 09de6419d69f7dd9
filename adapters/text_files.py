"""Reads the files that users bring."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from gistline.policies.conversation import Json


class InputError(Exception):
    """Something that the user gave is wrong. The message says where and how."""


def read_lines(path: Path) -> Iterator[str]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as lines:
            yield from lines
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def read_records(path: Path) -> Iterator[tuple[str, Json]]:
    """The objects of a JSON Lines file or of a JSON array, each with its place for error messages."""
    lines = read_lines(path)
    is_first = True
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        if is_first and (line.lstrip()[0] == "[" or line.strip() == "{"):
            document = _decode(line + "".join(lines), str(path))
            for position, record in enumerate(document if type(document) is list else [document], 1):
                yield _record(record, f"{path}, item {position}")
            return
        is_first = False
        yield _record(_decode(line, f"{path}:{number}"), f"{path}:{number}")


def _decode(text: str, place: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{place}: {error}") from None


def _record(value: object, place: str) -> tuple[str, Json]:
    if type(value) is not dict:
        raise InputError(f"{place}: expected a JSON object")
    return place, value


def check_output(path: Path, *inputs: Path | None) -> None:
    """A bad path should fail before the work is done and paid for."""
    if path.is_dir() or not os.access(path if path.exists() else path.absolute().parent, os.W_OK):
        raise InputError(f"Cannot write {path}: it is a folder, or its folder is missing or read-only")
    if any(given and given.resolve() == path.resolve() for given in inputs):
        raise InputError(f"Will not write {path}: it is one of the inputs")


def write_lines(path: Path, lines: Iterable[str]) -> None:
    try:
        with path.open("w", encoding="utf-8") as file:
            file.writelines(f"{line}\n" for line in lines)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}") from None
