"""Reads audit logs a block at a time: their rotated files, several replicas' logs, and a log that is still growing."""

import gzip
import heapq
import re
import sys
import zlib
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import datetime
from io import BufferedIOBase
from pathlib import Path
from typing import cast

from gistline.adapters.text_files import InputError
from gistline.proxy.reporting.records import DECODER, UNREADABLE, Record

STANDARD_STREAM = Path("-")
_BLOCK_BYTES = 2**15  # larger blocks were measured to be slower
_ROTATED = re.compile(r"(.*)\.\d{8}T\d{6}\.\d{6}Z(?:\.gz)?")
_RECORD_START = b'{"version":'


def rotated_name(log: Path, now: datetime) -> Path:
    return log.with_name(f"{log.name}.{now:%Y%m%dT%H%M%S.%f}Z")


def rotated_files(log: Path) -> list[Path]:
    """Oldest first."""
    return sorted(file for file in log.parent.glob("*Z*") if _log_of(file) == log and file != log)


def _log_of(file: Path) -> Path:
    return file.with_name(found[1]) if (found := _ROTATED.fullmatch(file.name)) else file


def find_logs(paths: Iterable[Path]) -> list[Path]:
    """A folder stands for the logs in it. A file that is named twice, or also as part of its log, is read once."""
    logs: dict[Path, Path] = {}
    for path in paths:
        inside = {_log_of(file) for file in path.glob("*.jsonl*")} if path.is_dir() else set()
        if path.is_dir() and not inside:
            raise InputError(f"{path}: no *.jsonl file in this folder")
        if not (path == STANDARD_STREAM or path.exists() or rotated_files(path)):
            raise InputError(f"{path}: no such audit log. Name one, or the proxy's config with --config.")
        logs |= {log.resolve(): log for log in sorted(inside) or [path]}
    return [log for real, log in logs.items() if _log_of(real) == real or _log_of(real) not in logs]


def files_of(log: Path, since: datetime | None = None) -> Iterator[Path]:
    """Looks again after the rotated files, since the log may have been rotated while they were read."""
    seen: set[Path] = set()
    while pending := [file for file in rotated_files(log) if file not in seen]:
        seen.update(pending)
        yield from (
            file for file in pending if file.exists() and not (since and file.stat().st_mtime < since.timestamp())
        )
    if log == STANDARD_STREAM or log.exists():
        yield log


@contextmanager
def opened(path: Path) -> Iterator[BufferedIOBase]:
    try:
        opener = gzip.open if path.suffix == ".gz" else open
        with nullcontext(sys.stdin.buffer) if path == STANDARD_STREAM else opener(path, "rb") as file:
            yield cast(BufferedIOBase, file)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def blocks(file: BufferedIOBase) -> Iterator[bytes]:
    """Of whole lines, but for a last line that has no end."""
    while block := file.read(_BLOCK_BYTES):
        yield block + file.readline()


def blocks_of(log: Path, since: datetime | None = None) -> Iterator[bytes]:
    for path in files_of(log, since):
        with opened(path) as file:
            yield from blocks(file)


def readable(line: bytes) -> bytes | None:
    """The record in a line, which may follow a torn one or a container runtime's prefix."""
    for candidate in (line.removeprefix(BOM_UTF8), line[max(0, line.rfind(_RECORD_START)) :]):
        try:
            DECODER.decode(candidate)
        except UNREADABLE:
            continue
        return candidate
    return None


class Reader:
    def __init__(self) -> None:
        self.records = self.skipped_lines = 0

    def decode(self, block: bytes) -> list[Record]:
        try:
            records: list[Record] = DECODER.decode_lines(block)
        except UNREADABLE:
            lines = [readable(line) for line in block.splitlines() if line.strip()]
            records = [DECODER.decode(line) for line in lines if line]
            self.skipped_lines += len(lines) - len(records)
        self.records += len(records)
        return records

    def batches(self, logs: list[Path], since: datetime | None = None) -> Iterator[list[Record]]:
        """Roughly in order of time, so that a conversation's turns stay close though replicas shared them."""
        each = (filter(None, map(self.decode, blocks_of(log, since))) for log in logs)
        yield from heapq.merge(*each, key=lambda batch: batch[0].time)
        if self.skipped_lines and not self.records:
            names = ", ".join(map(str, logs))
            raise InputError(f"{names}: no line is an audit record. Expected gistline's JSON Lines, in UTF-8.")
