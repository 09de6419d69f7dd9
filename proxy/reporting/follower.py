"""The dashboard's own process, so that reading a long log takes no time from the proxy's.

Each line on standard input is a conversation's id, or empty for the summary, and gets one line of JSON.
"""

import os
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from gistline.adapters.text_files import InputError
from gistline.policies.conversation import Json
from gistline.proxy.reporting.logs import Reader, blocks, files_of, opened
from gistline.proxy.reporting.summary import Summary
from gistline.proxy.reporting.turns import describe_turns, lines_with

_SECONDS_PER_ANSWER = 1
_RECENT_CONVERSATIONS, _MOST_TURNS, _MOST_DAYS_BY_HOUR = 20, 500, 3
Identity = tuple[int, bytes]
"""A file's inode and first bytes: rotation changes its name, and a deleted file's inode is used again."""


class Follower:
    def __init__(self, log: Path) -> None:
        self._log = log
        self._start_over()

    def _start_over(self) -> None:
        self._reader, self._summary = Reader(), Summary()
        self._offsets: dict[Identity, int] = {}
        self._finished: dict[Identity, int] = {}
        self._answer: Json = {}

    def summary(self) -> Json:
        """On a long log the first answers are partial, and say so."""
        deadline, is_reading = time.monotonic() + _SECONDS_PER_ANSWER, False
        for block in self._new_blocks():
            self._summary.add(self._reader.decode(block))
            self._answer = {}
            if is_reading := time.monotonic() > deadline:
                break
        self._answer = self._answer or self._describe()
        return self._answer | {"is_reading": is_reading}

    def conversation(self, name: str) -> Json:
        ledgers = self._summary.ledgers.values()
        starts = [known.first for ledger in ledgers for known in ledger.open.values() if known.id == name]
        lines = lines_with(name, [self._log], min(starts)) if starts else ()
        return {"turns": describe_turns(deque((x for x in lines if x[0].conversation_id == name), _MOST_TURNS))}

    def _new_blocks(self) -> Iterator[bytes]:
        present = set()
        for path in files_of(self._log):
            with opened(path) as file:
                status = os.fstat(file.fileno())
                present.add(identity := (status.st_ino, file.read(100)))
                if self._finished.get(identity) == status.st_size:
                    continue
                file.seek(self._offsets.get(identity, 0))
                for block in blocks(file):
                    if whole := block[: block.rfind(b"\n") + 1]:
                        self._offsets[identity] = self._offsets.get(identity, 0) + len(whole)
                        yield whole
                    if len(whole) < len(block):
                        break  # the rest is still being written
                self._finished[identity] = status.st_size
        if self._offsets.keys() - present:  # a file was deleted, and the page shows what the log holds
            self._start_over()
            yield from self._new_blocks()

    def _describe(self) -> Json:
        report, ledgers = self._summary.report(), self._summary.ledgers
        hours = 1 if len(report["real"]["by_day"]) <= _MOST_DAYS_BY_HOUR else 24
        foreseen, recent = ledgers["estimate"].open, []
        for real in ledgers["real"].recent(_RECENT_CONVERSATIONS):
            estimate = foreseen.get((real.id, real.route, real.arm))
            recent.append(estimate.row("estimate") | {"book": "estimate"} if estimate else real.row("real"))
        return report | {
            "over_time": {"hours": hours, **{book: ledgers[book].by_time(hours) for book in ("real", "estimate")}},
            "recent": recent,
            "records": self._reader.records,
            "skipped_lines": self._reader.skipped_lines,
        }


def main() -> None:
    if sys.platform != "win32":
        os.nice(10)
    follower = Follower(Path(sys.argv[1]))
    for question in map(str.strip, sys.stdin):
        try:
            answer = follower.conversation(question) if question else follower.summary()
        except InputError as error:
            answer = {"problem": str(error)}
        sys.stdout.buffer.write(msgspec.json.encode(answer) + b"\n")
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    with suppress(KeyboardInterrupt, BrokenPipeError):
        main()
