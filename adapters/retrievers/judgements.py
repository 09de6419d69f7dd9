"""Reads queries and their relevance judgements."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gistline.adapters.retrievers import tables
from gistline.adapters.retrievers.tables import Column, Row
from gistline.adapters.text_files import InputError, read_lines

_QUERY_IDS = ("query-id", "qid", "question-id", "topic-id", "topic")
_QUERY_COLUMNS = (
    Column(("id", *_QUERY_IDS), is_required=False),
    Column(("text", "query", "question", "query-text", "title")),
)
_QRELS_COLUMNS = (
    Column((*_QUERY_IDS, "query")),
    Column(("corpus-id", "docid", "docno", "document-id", "passage-id", "pid", "doc", "document")),
    Column(("score", "relevance", "rel", "label", "grade", "judgement", "judgment")),
)

log = logging.getLogger("gistline")


def read_queries(path: Path) -> dict[str, str]:
    """Text by id. A file without ids has its queries numbered from 1."""
    rows = list(tables.read_named(path, _QUERY_COLUMNS) or _bare_queries(path))
    if rows and not any(cells[0] for _, cells in rows):
        # Ids under a name that is not known here would pair queries with other queries' judgements.
        log.warning("%s has no `id` column, so its queries are numbered from 1.", path)
        rows = [(place, [str(number), cells[1]]) for number, (place, cells) in enumerate(rows, 1)]
    queries = {}
    for place, (query_id, text) in tables.with_unique_ids(rows):
        if not text:
            raise InputError(f"{place}: query `{query_id}` is empty")
        queries[query_id] = text
    if not queries:
        raise InputError(f"{path}: no queries")
    return queries


def _bare_queries(path: Path) -> Iterator[Row]:
    if pairs := tables.read_pairs(path, _QUERY_COLUMNS):
        return pairs
    if path.suffix.lower() == ".csv":
        return ((place, ["", " ".join(cells).strip()]) for place, cells in tables.read_cells(path, "\t"))
    return ((f"{path}:{at}", ["", line.strip()]) for at, line in enumerate(read_lines(path), 1) if line.strip())


def read_qrels(path: Path) -> dict[str, dict[str, int]]:
    """Relevance by query id and document id."""
    qrels: dict[str, dict[str, int]] = {}
    places: dict[tuple[str, str], str] = {}
    for place, (query_id, document_id, grade) in tables.read_named(path, _QRELS_COLUMNS) or _bare_qrels(path):
        if not query_id or not document_id:
            raise InputError(f"{place}: an id is empty")
        relevance = _whole_number(grade, place)
        first = places.setdefault((query_id, document_id), place)
        if qrels.setdefault(query_id, {}).setdefault(document_id, relevance) != relevance:
            raise InputError(f"{place}: `{document_id}` has another relevance for query `{query_id}` at {first}")
    if not qrels:
        raise InputError(f"{path}: no judgements")
    return qrels


def _whole_number(text: str, place: str) -> int:
    with suppress(ValueError):
        if (number := float(text.removesuffix(",0"))).is_integer():
            return int(number)
    raise InputError(f"{place}: the relevance must be a whole number, not `{text}`")


def _bare_qrels(path: Path) -> Iterator[Row]:
    first = tables.first_line(path)
    delimiter = next((mark for mark in "\t;,|" if len(tables.split_line(first, mark)) >= 3), None)
    for number, line in enumerate(read_lines(path), 1):
        cells = tables.without_padding(tables.split_line(line, delimiter)) if delimiter else line.split()
        if len(cells) in (3, 4):
            yield f"{path}:{number}", [cells[0], *cells[-2:]]
        elif cells:
            raise InputError(f"{path}:{number}: expected `query 0 document relevance`, with or without the 0")
