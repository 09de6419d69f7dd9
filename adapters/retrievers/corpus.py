"""Reads the passages of a corpus."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from gistline.adapters.retrievers import tables
from gistline.adapters.retrievers.options import FileCorpus
from gistline.adapters.retrievers.tables import Column, Row
from gistline.adapters.text_files import InputError, read_lines

_IDS = ("id", "docid", "pid", "docno", "corpus-id", "document-id", "passage-id")
_TEXTS = ("text", "contents", "content", "passage", "body", "abstract", "document")
_PASSAGE_CHARS = 700  # about what ThinkQE shows of a passage
# A TREC run has no room for spaces, nor JSON for the bytes of a file name that is not UTF-8.
_UNSAFE_IN_ID = re.compile(r"[\s%\udc80-\udcff]")
_BREAKS = [re.compile(pattern) for pattern in (r"\n(?=#)", r"\n\s*\n", r"[.!?]\s|[。！？]", r"\s")]


def source_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return sorted(
        file
        for file in path.rglob("*")
        if file.suffix.lower() in (".txt", ".md", ".markdown")
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
        and file.is_file()
    )


def read_corpus(options: FileCorpus) -> Iterator[tuple[str, str]]:
    """The id and text of each passage. A title is the first line of the text."""
    rows = _folder_rows(options.path) if options.path.is_dir() else _file_rows(options)
    for _, (passage_id, *parts) in tables.with_unique_ids(rows):
        yield passage_id, "\n".join(filter(None, parts))


def _file_rows(options: FileCorpus) -> Iterator[Row]:
    ids = Column((options.id_column,) if options.id_column else _IDS)
    texts = Column((options.text_column,) if options.text_column else _TEXTS)
    titles = Column(() if texts.find(["title"]) else ("title",), is_required=False)
    path = options.path
    if rows := tables.read_named(path, [ids, titles, texts]):
        return rows
    if not tables.first_line(path):
        return iter(())
    if not options.id_column and not options.text_column and (rows := tables.read_pairs(path, [ids, texts])):
        return rows
    raise InputError(
        f"{path}:1: expected JSON Lines, or a table with the columns `{ids.names[0]}` and `{texts.names[0]}`"
    )


def _folder_rows(folder: Path) -> Iterator[Row]:
    for file in source_files(folder):
        name = _UNSAFE_IN_ID.sub(lambda found: quote(os.fsencode(found[0])), file.relative_to(folder).as_posix())
        text = "\n".join(line.rstrip() for line in read_lines(file)).strip()
        for number, passage in enumerate(filter(None, _cut(text)), 1):
            yield str(file), [f"{name}#{number}", passage]


def _cut(text: str) -> Iterator[str]:
    """Each passage ends at the strongest break that leaves it a fair length."""
    start = 0
    while len(text) - start > _PASSAGE_CHARS:
        earliest, latest = start + _PASSAGE_CHARS // 4, start + _PASSAGE_CHARS
        breaks = ([found.end() for found in pattern.finditer(text, earliest, latest)] for pattern in _BREAKS)
        end = next(filter(None, breaks), [latest])[-1]
        yield text[start:end].strip()
        start = end
    yield text[start:].strip()
