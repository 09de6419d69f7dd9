"""A BM25 index on disk. All of it is memory-mapped, so workers share one copy."""

import hashlib
import re
import zlib
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from gistline.adapters.bm25 import terms
from gistline.adapters.retrievers.corpus import source_files
from gistline.adapters.retrievers.options import FileCorpus
from gistline.policies.retrieval import Passage

FORMAT_VERSION = 2  # raise it when the files, the reading of a corpus or its terms change
PASSAGES, CHECKSUM = "passages.jsonl", "checksum"
ARRAYS = ("offsets", "term_hashes", "term_columns", "indptr", "indices", "data")

_IDEOGRAPH = re.compile("[\u3400-\u9fff]")


def index_terms(text: str) -> list[str]:
    """An ideograph can be a word by itself, so it counts alone as well as in pairs."""
    return terms(text) if text.isascii() else terms(text) + _IDEOGRAPH.findall(text)


def term_hashes(words: Iterable[str]) -> NDArray[np.uint64]:
    return np.frombuffer(b"".join(hashlib.blake2b(word.encode(), digest_size=8).digest() for word in words), "<u8")


def index_folder(options: FileCorpus) -> Path:
    """Its parent is named for the corpus and its settings, and it is named for the present state of the source."""
    settings = (str(options.path.absolute()), options.model_dump(exclude={"path", "index"}))
    stats = ((str(file.relative_to(options.path)), file.stat()) for file in source_files(options.path))
    state = [(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats]
    return options.index / f"bm25-{_digest(settings)}" / f"v{FORMAT_VERSION}-{_digest(state)}"


def _digest(value: object) -> str:
    return hashlib.blake2b(ascii(value).encode(), digest_size=8).hexdigest()


def checksum(folder: Path) -> str:
    sums = []
    for name in (PASSAGES, *(f"{array}.npy" for array in ARRAYS)):
        total = 0
        with (folder / name).open("rb") as file:
            while block := file.read(2**20):
                total = zlib.crc32(block, total)
        sums.append(total)
    return _digest(sums)


class Index:
    def __init__(self, folder: Path, identity: str) -> None:
        self.folder, self.identity = folder, identity
        self._passages = np.memmap(folder / PASSAGES, mode="r")
        arrays: list[NDArray[Any]] = [np.asarray(np.load(folder / f"{name}.npy", mmap_mode="r")) for name in ARRAYS]
        self._offsets, self._hashes, self._columns, self._starts, self._documents, self._weights = arrays

    def search(self, query: str, top_k: int) -> list[Passage]:
        scores = self._scores(query)
        found = np.flatnonzero(scores > 0)
        if 0 < top_k < len(found):
            found = found[scores[found] >= np.partition(scores[found], -top_k)[-top_k]]
        best = found[np.argsort(-scores[found], kind="stable")[:top_k]]  # ties keep the order of the corpus
        return [self._passage(number, float(scores[number])) for number in best]

    def _scores(self, query: str) -> NDArray[np.float32]:
        """Reads a repeated term's postings once, where bm25s would read them for each repeat."""
        counts = Counter(index_terms(query))
        hashes = term_hashes(counts)
        places = np.searchsorted(self._hashes, hashes).clip(max=len(self._hashes) - 1)
        scores = np.zeros(len(self._offsets) - 1, np.float32)
        for place, wanted, count in zip(places, hashes, counts.values(), strict=True):
            if self._hashes[place] == wanted:
                column = self._columns[place]
                postings = slice(self._starts[column], self._starts[column + 1])
                np.add.at(scores, self._documents[postings], count * self._weights[postings])
        return scores

    def _passage(self, number: int, score: float) -> Passage:
        passage_id, text = msgspec.json.decode(self._passages[self._offsets[number] : self._offsets[number + 1]].data)
        return Passage(passage_id, score, text)


def load_index(folder: Path) -> Index | None:
    """None if it is missing or damaged."""
    try:
        identity = checksum(folder)
        return Index(folder, identity) if (folder / CHECKSUM).read_bytes() == identity.encode() else None
    except OSError:
        return None
