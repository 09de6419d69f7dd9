"""Reads named columns from JSON Lines, CSV or TSV."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from gistline.adapters.text_files import InputError, read_lines, read_records

Row = tuple[str, list[str]]
"""Its place for error messages, and its cells."""

_DELIMITERS = "\t,;|"
_LEADING_ID = re.compile(rf' *(?:"[^"\s]+"|[^"\s{_DELIMITERS}]+) *([{_DELIMITERS}])(?![\s{_DELIMITERS}]*$)')
_HEADER_WITHIN = 10  # lines; a spreadsheet may have a title above it

csv.field_size_limit(2**31 - 1)


@dataclass(frozen=True)
class Column:
    names: tuple[str, ...]
    """The first that a file has is used."""
    is_required: bool = True

    def find(self, header: Iterable[str]) -> str | None:
        spellings = {_plain(name): name for name in header}
        return next((spellings[name] for name in map(_plain, self.names) if name in spellings), None)


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()


def read_named(path: Path, columns: Sequence[Column]) -> Iterator[Row] | None:
    """The rows, with a cell for each column. None if the file is neither JSON nor has a header with these columns."""
    head = list(islice(read_lines(path), _HEADER_WITHIN))
    if path.suffix.lower() in (".json", ".jsonl", ".ndjson") or re.match(r'\s*(\[\s*)?\{\s*"', "".join(head)):
        return _json_rows(path, columns)
    for above, line in enumerate(head):
        for delimiter in _DELIMITERS:
            header = split_line(line, delimiter)
            if all(column.find(header) for column in columns if column.is_required):
                return _rows_below(read_cells(path, delimiter, above), columns)
    return None


def _json_rows(path: Path, columns: Sequence[Column]) -> Iterator[Row]:
    shape, keys = None, []
    for place, record in read_records(path):
        if shape != record.keys():
            shape, keys = record.keys(), [column.find(record) for column in columns]
        cells = []
        for column, key in zip(columns, keys, strict=True):
            if key is None and column.is_required:
                raise InputError(f"{place}: no `{column.names[0]}` among the keys {', '.join(record)}")
            value = None if key is None else record[key]
            if value is not None and type(value) not in (str, int, float):
                raise InputError(f"{place}: `{key}` must be text or a number")
            cells.append("" if value is None else str(value).strip())
        yield place, cells


def _rows_below(rows: Iterator[Row], columns: Sequence[Column]) -> Iterator[Row]:
    place, header = next(rows)
    names = [column.find(header) for column in columns]
    for name in filter(None, names):
        if [*map(_plain, header)].count(_plain(name)) > 1:
            raise InputError(f"{place}: two columns are named `{name}`")
    positions = [header.index(name) if name else None for name in names]
    needed = max(header.index(name) for name, column in zip(names, columns, strict=True) if name and column.is_required)
    width = len(without_padding(header))
    for place, cells in rows:
        if len(cells) <= needed or any(cells[width:]):
            hint = "; put quotes around a cell that holds the delimiter" if len(cells) > width else ""
            raise InputError(f"{place}: the header has {width} columns and this row has {len(cells)}{hint}")
        if cells != header:  # files joined end to end repeat it
            yield place, [cells[at] if at is not None and at < len(cells) else "" for at in positions]


def read_cells(path: Path, delimiter: str, skipped: int = 0) -> Iterator[Row]:
    """The rows that are not blank. A quoted cell may hold line breaks."""
    lines = enumerate(islice(read_lines(path), skipped, None), skipped + 1)
    for number, line in lines:
        reader = csv.reader(
            chain([line], (more for _, more in lines)), delimiter=delimiter, skipinitialspace=True, strict=True
        )
        try:
            cells = next(reader)
        except csv.Error:
            if delimiter != "\t" or reader.line_num > 1:
                raise InputError(f'{path}:{number}: a quote is not closed; write "" for one inside a cell') from None
            cells = line.split(delimiter)
        cells = [cell.strip().replace("\r\n", "\n") for cell in cells]
        if any(cells):
            yield f"{path}:{number}", cells


def read_pairs(path: Path, columns: Sequence[Column]) -> Iterator[Row] | None:
    """The id and text of each row of a file with no header. None if its lines do not start with ids."""
    head = list(islice(read_lines(path), _HEADER_WITHIN))
    delimiter = "\t" if any("\t" in line.strip() for line in head) else None
    if path.suffix.lower() in (".csv", ".tsv"):  # elsewhere a comma belongs to the text
        after_id = next(filter(None, map(_LEADING_ID.match, head)), None)
        delimiter = after_id[1] if after_id else delimiter
    if delimiter is None:
        return None
    if any(column.find(split_line(first_line(path), delimiter)) for column in columns):
        wanted = " and ".join(f"`{column.names[0]}`" for column in columns)
        raise InputError(f"{path}:1: the header needs the columns {wanted}")
    return _pairs(_read_by_line(path) if delimiter == "\t" else read_cells(path, delimiter))


def _pairs(rows: Iterable[Row]) -> Iterator[Row]:
    for place, cells in rows:
        if len(cells) < 2 or any(cells[2:]):
            raise InputError(f"{place}: expected an id and a text; any other layout needs a header")
        yield place, cells[:2]


def _read_by_line(path: Path) -> Iterator[Row]:
    """One row a line, as in MS MARCO, where a quote that opens a passage need not close."""
    for number, line in enumerate(read_lines(path), 1):
        if any(cells := split_line(line, "\t")):
            yield f"{path}:{number}", cells


def split_line(line: str, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        cells = line.split(delimiter)
    return [cell.strip() for cell in cells]


def without_padding(cells: list[str]) -> list[str]:
    """Spreadsheets end rows with empty cells."""
    return cells[: max((at for at, cell in enumerate(cells, 1) if cell), default=0)]


def first_line(path: Path) -> str:
    return next((line.strip() for line in read_lines(path) if line.strip(f" \r\n{_DELIMITERS}")), "")


def with_unique_ids(rows: Iterable[Row]) -> Iterator[Row]:
    """The id is the first cell."""
    places: dict[str, str] = {}
    for place, cells in rows:
        if not cells[0]:
            raise InputError(f"{place}: the id is empty")
        if cells[0] in places:
            raise InputError(f"{place}: duplicate id `{cells[0]}`, first used at {places[cells[0]]}")
        places[cells[0]] = place
        yield place, cells
