"""Builds an index. It runs as a process of its own, which leaves the server its interpreter and gives memory back."""

import os
import shutil
import signal
import sys
from array import array
from pathlib import Path

import bm25s
import numpy as np
from filelock import FileLock

from gistline.adapters import json_body
from gistline.adapters.retrievers import index
from gistline.adapters.retrievers.corpus import read_corpus
from gistline.adapters.retrievers.options import FileCorpus
from gistline.adapters.text_files import InputError


def ensure_index(options: FileCorpus) -> Path:
    """Of several processes that ask at once, one builds and the rest wait."""
    home = index.index_folder(options).parent
    home.mkdir(mode=0o700, parents=True, exist_ok=True)  # it holds a copy of the corpus
    with FileLock(home / "lock"):
        folder = index.index_folder(options)
        if index.load_index(folder) is None:
            for outdated in filter(Path.is_dir, list(home.iterdir())):
                shutil.rmtree(outdated, ignore_errors=True)
            draft = home / "draft"
            draft.mkdir(exist_ok=True)
            try:
                _write(options, draft)
                draft.rename(folder)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    return folder


def _write(options: FileCorpus, folder: Path) -> None:
    columns: dict[str, int] = {}
    documents, offsets = [], [0]
    with (folder / index.PASSAGES).open("wb") as passages:
        for passage_id, text in read_corpus(options):
            offsets.append(offsets[-1] + passages.write(json_body.encode((passage_id, text)) + b"\n"))
            documents.append(array("i", [columns.setdefault(term, len(columns)) for term in index.index_terms(text)]))
    if not columns:
        kinds = "; a folder needs .txt or .md files" if options.path.is_dir() else ""
        raise InputError(f"{options.path}: the corpus is empty{kinds}")
    model = bm25s.BM25(k1=options.k1, b=options.b, method="lucene")
    arrays = model.build_index_from_ids(list(columns.values()), documents, show_progress=False)
    hashes = index.term_hashes(columns)
    arrays |= {"offsets": np.array(offsets), "term_hashes": np.sort(hashes), "term_columns": np.argsort(hashes)}
    for name in index.ARRAYS:
        np.save(folder / f"{name}.npy", arrays[name])
    (folder / index.CHECKSUM).write_text(index.checksum(folder))


def main() -> None:
    """Takes the options as JSON. Prints the index's folder, or fails with a message."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    options = FileCorpus.model_validate_json(sys.argv[1])
    try:
        sys.stdout.buffer.write(os.fsencode(ensure_index(options)))
    except InputError as error:
        sys.exit(str(error))
    except OSError as error:
        sys.exit(f"cannot write its index ({error}); set `index` to a folder that can hold it")


if __name__ == "__main__":
    main()
