"""Writes the audit log, which any number of workers may share."""

import asyncio
import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from gistline.adapters.json_body import encode
from gistline.adapters.text_files import InputError
from gistline.proxy.audit import Entry, audit_record
from gistline.proxy.audit_config import AuditConfig
from gistline.proxy.reporting.logs import STANDARD_STREAM, rotated_files, rotated_name
from gistline.proxy.reporting.records import DECODER, Record

if sys.platform != "win32":
    import fcntl

Observer = Callable[[Record], None]
_LARGE_BODY = 2**18
_SECONDS_BETWEEN_PRUNINGS = 600

log = logging.getLogger("gistline")


class AuditLog:
    def __init__(self, config: AuditConfig) -> None:
        self._config = config
        self.observers: list[Observer] = []
        """Each is given every record."""
        try:
            is_stream = config.path == STANDARD_STREAM or (config.path.exists() and not config.path.is_file())
            self._sink = _Stream(config.path) if is_stream else _RotatingFile(config)
        except OSError as error:
            raise InputError(f"Cannot open the audit log {config.path}: {error.strerror}") from None

    async def write(self, entry: Entry) -> None:
        """Called once the reply has left, so counting tokens does not delay it."""
        elapsed = time.time() - entry.started
        if entry.size > _LARGE_BODY:
            line = await asyncio.to_thread(self._line, entry, elapsed)
        else:
            line = self._line(entry, elapsed)
        try:
            self._sink.append(line)
        except OSError as error:
            log.error("Cannot write to the audit log %s: %s", self._config.path, error)
        if self.observers:
            record = DECODER.decode(line)
            for observe in self.observers:
                with suppress(OSError):  # a full disk, or a console that has gone
                    observe(record)

    def close(self) -> None:
        self._sink.close()

    def _line(self, entry: Entry, elapsed: float) -> bytes:
        return encode(audit_record(entry, elapsed, self._config.bodies)) + b"\n"


@contextmanager
def _exclusive(file: int) -> Iterator[None]:
    """Between processes. Windows has no such lock, and nor have some file systems."""
    with ExitStack() as held:
        if sys.platform != "win32":
            with suppress(OSError):
                fcntl.lockf(file, fcntl.LOCK_EX)
                held.callback(fcntl.lockf, file, fcntl.LOCK_UN)
        yield


def _write_all(file: int, data: bytes) -> None:
    while data:
        data = data[os.write(file, data) :]


class _Stream:
    """A pipe mixes up long writes from several workers, unless they take turns."""

    def __init__(self, path: Path) -> None:
        self._file = os.dup(1) if path == STANDARD_STREAM else os.open(path, os.O_WRONLY)
        self._is_torn = False

    def append(self, line: bytes) -> None:
        line, self._is_torn = b"\n" * self._is_torn + line, True
        with _exclusive(self._file):
            _write_all(self._file, line)
        self._is_torn = False

    def close(self) -> None:
        os.close(self._file)


class _RotatingFile:
    def __init__(self, config: AuditConfig) -> None:
        self._config, self._path = config, config.path
        self._file = self._open()
        self._next_pruning = 0.0

    def append(self, line: bytes) -> None:
        while not self._try_append(line):
            moved, self._file = self._file, self._open()
            os.close(moved)
        if time.monotonic() >= self._next_pruning:
            self._prune()

    def close(self) -> None:
        os.close(self._file)

    def _open(self) -> int:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        return os.open(self._path, os.O_RDWR | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0), 0o600)

    def _try_append(self, line: bytes) -> bool:
        """False if the file has been rotated, now or by anyone else."""
        with _exclusive(self._file):
            held = os.fstat(self._file)
            try:
                if not os.path.samestat(held, os.stat(self._path)):
                    return False
            except FileNotFoundError:
                return False
            if held.st_size >= self._config.rotate_megabytes * 2**20 and self._rotate():
                return False
            if held.st_size:  # a full disk or a killed worker may have left half a line
                os.lseek(self._file, -1, os.SEEK_END)
                line = line if os.read(self._file, 1) == b"\n" else b"\n" + line
            _write_all(self._file, line)
            return True

    def _rotate(self) -> bool:
        try:
            self._path.rename(rotated_name(self._path, datetime.now(UTC)))
        except OSError:
            return False  # as for a file mounted into a container: better to grow than to lose lines
        self._next_pruning = 0
        return True

    def _prune(self) -> None:
        self._next_pruning = time.monotonic() + _SECONDS_BETWEEN_PRUNINGS
        files, days = self._config.keep_files, self._config.keep_days
        if files is None and days is None:
            return
        for newer, file in enumerate(reversed(rotated_files(self._path))):
            with suppress(FileNotFoundError):  # another worker was first
                if (files is not None and newer >= files) or (
                    days and time.time() - file.stat().st_mtime > days * 86400
                ):
                    file.unlink()
