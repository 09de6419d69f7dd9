"""BM25 over files, with an index that follows its source."""

import asyncio
import os
import subprocess
import sys
import time
from pathlib import Path

from gistline.adapters.retrievers.index import Index, index_folder, load_index
from gistline.adapters.retrievers.options import FileCorpus
from gistline.adapters.text_files import InputError
from gistline.policies.retrieval import Passage
from gistline.policies.upstream import ProxyError

RECHECK_SECONDS = 2.0
INDEXER = (sys.executable, "-P", "-X", "utf8", "-m", "gistline.adapters.retrievers.indexing")


class FileRetriever:
    def __init__(self, name: str, options: FileCorpus) -> None:
        self._name, self._options = name, options
        self._index: Index | None = None
        self._problem = ""
        self._check: asyncio.Task[None] | None = None
        self._checked_at = 0.0

    def start(self) -> None:
        if self._check is None or (self._check.done() and time.monotonic() - self._checked_at >= RECHECK_SECONDS):
            self._check = asyncio.create_task(self._refresh())

    async def close(self) -> None:
        if self._check:
            self._check.cancel()
            await asyncio.wait([self._check])
        self._check, self._index, self._problem = None, None, "it was closed"

    async def search(self, query: str, original: str, top_k: int) -> list[Passage]:
        return await asyncio.to_thread((await self._current()).search, query, top_k)

    async def identity(self) -> str:
        return (await self._current()).identity

    async def _current(self) -> Index:
        self.start()
        if (check := self._check) and not check.done():
            await asyncio.wait([check])  # a caller who gives up leaves the build running
        if self._index is None:
            raise ProxyError(503, "corpus_unavailable", f"Corpus `{self._name}`: {self._problem}")
        return self._index

    async def _refresh(self) -> None:
        try:
            folder = await asyncio.to_thread(index_folder, self._options)
            if self._index is None or self._index.folder != folder:
                self._index = await asyncio.to_thread(load_index, folder) or await self._build()
        except InputError as error:
            self._index, self._problem = None, str(error)
        except OSError as error:
            self._index, self._problem = None, f"{error.filename or self._options.path}: {error.strerror}"
        self._checked_at = time.monotonic()

    async def _build(self) -> Index:
        command = [*INDEXER, self._options.model_dump_json()]
        indexer = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        try:
            folder, errors = await asyncio.to_thread(indexer.communicate)
        finally:
            indexer.kill()
        if indexer.returncode:
            last_line = errors.decode(errors="replace").strip().rpartition("\n")[2]
            raise InputError(last_line or f"indexing ended with status {indexer.returncode}; is memory short?")
        if index := await asyncio.to_thread(load_index, Path(os.fsdecode(folder))):
            return index
        raise InputError(f"{self._options.path} changed while it was being indexed; try again")
