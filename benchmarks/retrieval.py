"""How the built-in BM25 scales: python -m benchmarks.retrieval [PASSAGES ...]

Times are CPU time, which other load on the machine changes little.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from gistline.adapters.retrievers.file_retriever import INDEXER
from gistline.adapters.retrievers.index import Index, index_folder, load_index
from gistline.adapters.retrievers.options import FileCorpus

VOCABULARY = 200_000
QUERIES = 50


class ZipfText:
    def __init__(self, seed: int) -> None:
        self._random = np.random.default_rng(seed)
        self._words = np.array([f"w{np.base_repr(rank, 36).lower()}x" for rank in range(VOCABULARY)], object)
        self._shares = np.cumsum(1 / np.arange(1, VOCABULARY + 1))

    def words(self, count: int) -> str:
        return " ".join(self._words[np.searchsorted(self._shares, self._random.random(count) * self._shares[-1])])

    def passage(self) -> str:
        return self.words(int(self._random.integers(30, 91)))


def query_ms(index: Index, length: int) -> float:
    text, times = ZipfText(seed=length), []
    for _ in range(QUERIES):
        query = text.words(length)
        started = time.process_time()
        index.search(query, 100)
        times.append(time.process_time() - started)
    return 1000 * statistics.median(times)


def measure(passages: int, folder: Path) -> str:
    options, text = FileCorpus(path=folder / "corpus.jsonl", index=folder), ZipfText(seed=0)
    with options.path.open("w") as file:
        file.writelines(json.dumps({"_id": str(number), "text": text.passage()}) + "\n" for number in range(passages))
    indexer = subprocess.Popen([*INDEXER, options.model_dump_json()], stdout=subprocess.DEVNULL)
    _, _, usage = os.wait4(indexer.pid, 0)
    started = time.process_time()
    index = load_index(index_folder(options))
    load_seconds = time.process_time() - started
    assert index
    size = sum(file.stat().st_size for file in index.folder.iterdir())
    return (
        f"| {passages:,} | {options.path.stat().st_size / 2**20:,.0f} MB | {usage.ru_utime + usage.ru_stime:.1f} s "
        f"| {usage.ru_maxrss / 2**10:,.0f} MB | {size / 2**20:,.0f} MB | {1000 * load_seconds:.0f} ms "
        f"| {query_ms(index, 8):.1f} ms | {query_ms(index, 600):.1f} ms |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("passages", nargs="*", type=int, default=[5_000, 500_000])
    sizes = parser.parse_args().passages
    print("| Passages | Source | Indexing | Its peak memory | Index | Loading | 8-word query | 600-word query |")
    print("|---" * 8 + "|")
    for passages in sizes:
        with tempfile.TemporaryDirectory() as folder:
            print(measure(passages, Path(folder)), flush=True)


if __name__ == "__main__":
    main()
