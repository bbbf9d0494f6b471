"""Tables as people save them: CSV, TSV, xlsx, JSON and Parquet, reduced to a header and rows."""

import csv
import io
import math
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from pairsight.core.errors import InputError
from pairsight.data.image_files import is_image_name
from pairsight.data.record_files import flatten_tasks, json_records, parquet_records
from pairsight.data.sides import find_sides
from pairsight.data.text_files import MAX_FILE_BYTES, read_text
from pairsight.data.workbooks import Sheet, read_sheets

TABLE_SUFFIXES = (
    *(".csv", ".tsv", ".tab", ".txt", ".xlsx", ".xlsm"),
    *(".jsonl", ".ndjson", ".json", ".parquet"),
)
MAX_ROWS = 2_000_000
_HEADER_SEARCH_ROWS = 50
_DELIMITERS = ",;\t|"
_NUMBER = re.compile(r"[+-]?[0-9]+([.,][0-9]+)?")
_FIELD_LIMIT_LOCK = threading.Lock()

Row = tuple[int, list[str]]
"""A row's number, as the user's editor shows it, and its cells."""
HeaderScore = Callable[[list[str]], int]
"""Counts the wanted columns that a row names."""


@dataclass
class Table:
    """A header, and a stream of the non-blank rows under it, padded to its length."""

    name: str
    header: list[str]
    rows: Iterator[Row]
    notes: list[str] = field(default_factory=list)


def cell_text(value: Any) -> str:
    """Spell a typed cell as the user saw it. A list becomes its items, joined by semicolons."""
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return ""
    if isinstance(value, float):
        return "" if math.isnan(value) else str(int(value)) if value.is_integer() else str(value)
    if isinstance(value, list | tuple):
        return "; ".join(map(cell_text, value))
    return str(value)


def _best_header(rows: list[Row], score: HeaderScore) -> tuple[int, int]:
    """Return the score and the position of the likeliest header. Titles may come before it."""

    def merit(cells: list[str]) -> tuple[int, int]:
        named = score(cells)
        return named, sum(bool(cell.strip()) for cell in cells) if named else 0

    best = max(range(len(rows)), key=lambda i: (*merit(rows[i][1]), -i), default=0)
    return (score(rows[best][1]) if rows else -1), best


def _filled(rows: Iterable[Row]) -> Iterator[Row]:
    return (row for row in rows if any(cell.strip() for cell in row[1]))


def _table(name: str, rows: Iterable[Row], score: HeaderScore, notes: list[str]) -> Table:
    stream = _filled(rows)
    top = list(islice(stream, _HEADER_SEARCH_ROWS))
    if not top:
        raise InputError(f"{name}: is empty. It needs a header row, and rows below it.")
    _, position = _best_header(top, score)
    header = [cell.strip() for cell in top[position][1]]
    if position:
        notes.append(f"{name}: the header is row {top[position][0]}; rows above it are not data.")

    def body() -> Iterator[Row]:
        count = 0
        for part in (top[position + 1 :], stream):
            for number, cells in part:
                if (count := count + 1) > MAX_ROWS:
                    raise InputError(f"{name}: has more than {MAX_ROWS:,} rows. Use a part of it.")
                padded = cells + [""] * (len(header) - len(cells))
                if padded[0].strip() != header[0] or [c.strip() for c in padded] != header:
                    yield number, padded

    return Table(name, header, body(), notes)


def _swallows_rows(cells: list[str], delimiter: str) -> bool:
    """Whether two stray quotes have made one cell of what look like rows with an image each."""
    lines = (line for cell in cells for line in cell.splitlines()[1:])
    return any(
        line.count(delimiter) >= len(cells) - 1 and any(map(is_image_name, line.split(delimiter)))
        for line in lines
    )


def _next_cells(reader: Iterator[list[str]]) -> list[str] | None:
    """The limit on a cell's length is the whole process's, so it is lifted for one row only."""
    with _FIELD_LIMIT_LOCK:
        usual = csv.field_size_limit(MAX_FILE_BYTES)
        try:
            return next(reader, None)
        finally:
            csv.field_size_limit(usual)


def _delimited_rows(name: str, text: str, delimiter: str, strict: bool) -> Iterator[Row]:
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    start = 1
    try:
        while (cells := _next_cells(reader)) is not None:
            if strict and reader.line_num > start and _swallows_rows(cells, delimiter):
                raise csv.Error("one cell takes in the rows below it")
            yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{name}, row {start}: has a stray or unclosed quote ({error}). Put the whole cell in "
            "double quotes, and double any quote inside it."
        ) from error


def _read_delimited(name: str, text: str, score: HeaderScore, notes: list[str]) -> Table:
    def fitness(delimiter: str) -> tuple[int, int]:
        rows = _filled(_delimited_rows(name, text[:200_000], delimiter, strict=False))
        top = list(islice(rows, _HEADER_SEARCH_ROWS))
        best, position = _best_header(top, score)
        return best, len(top[position][1]) if top else 0

    delimiter = max(_DELIMITERS, key=fitness)
    return _table(name, _delimited_rows(name, text, delimiter, strict=True), score, notes)


def _joined_sides(path: Path, sheets: list[Sheet], score: HeaderScore) -> Table:
    """Make one table, with a split column, of sheets that are named for the sides."""
    sides = find_sides(sheet.title for sheet in sheets)
    tables = {sheet.title: _table(str(path), sheet.rows, score, []) for sheet in sheets}
    titles, header = ", ".join(map(repr, tables)), tables[sheets[0].title].header
    if len(sides) < len(sheets) or any(table.header != header for table in tables.values()):
        raise InputError(
            f"{path}: the sheets {titles} all have such columns. "
            "Put the rows on one sheet, or save the one you want as CSV."
        )
    rows = ((n, [sides[title][0], *row]) for title, t in tables.items() for n, row in t.rows)
    return Table(str(path), ["sheet", *header], rows, [f"{path}: reading the sheets {titles}."])


def _read_workbook(path: Path, score: HeaderScore) -> Table:
    sheets = read_sheets(path, cell_text)
    # Only a macro can show a very hidden sheet, so it is not what the user means.
    sheets = [sheet for sheet in sheets if sheet.state != "veryHidden"] or sheets
    merits = [
        (_best_header(sheet.rows[:_HEADER_SEARCH_ROWS], score)[0], sheet.state == "visible")
        for sheet in sheets
    ]
    best = [sheet for sheet, merit in zip(sheets, merits, strict=True) if merit == max(merits)]
    if len(best) > 1 and max(merits)[0] > 0:
        return _joined_sides(path, best, score)
    kind = "sheet" if best[0].state == "visible" else "hidden sheet"
    notes = [f"{path}: reading the {kind} {best[0].title!r} only."] if len(sheets) > 1 else []
    return _table(str(path), best[0].rows, score, notes)


def table_from_records(name: str, records: Iterable[tuple[int, Any]]) -> Table:
    """Make a table of numbered dictionaries."""
    entries = list(islice(records, MAX_ROWS + 1))
    if not 0 < len(entries) <= MAX_ROWS:
        raise InputError(f"{name}: must hold between 1 and {MAX_ROWS:,} records.")
    for number, entry in entries:
        if not isinstance(entry, Mapping):
            raise InputError(
                f"{name}, row {number}: is a {type(entry).__name__}. "
                "Each row must be a record with keys such as image, attribute and object."
            )
    keys = list(dict.fromkeys(key for _, entry in entries for key in entry))
    rows = ((number, [cell_text(entry.get(key)) for key in keys]) for number, entry in entries)
    return Table(name, [str(key) for key in keys], _filled(rows))


def read_table(path: Path, score: HeaderScore, encoding: str | None = None) -> Table:
    """Read a table in whichever format its content shows."""
    try:
        with path.open("rb") as file:
            start = file.read(4)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error
    if start == b"\xd0\xcf\x11\xe0" or path.suffix.lower() in (".ods", ".numbers"):
        raise InputError(
            f"{path}: this format (or a workbook with a password) is not read. "
            "Save it as xlsx or CSV."
        )
    if start == b"PK\x03\x04":
        return _read_workbook(path, score)
    if start == b"PAR1":
        return table_from_records(str(path), parquet_records(path))
    content = read_text(path, encoding)
    notes = [content.note] if content.note else []
    if content.text.lstrip()[:1] == "{" or "json" in path.suffix.lower():
        records = islice(json_records(str(path), content.text), MAX_ROWS + 1)
        table = table_from_records(str(path), flatten_tasks(records))
        table.notes += notes
        return table
    return _read_delimited(str(path), content.text, score, notes)


def inert(cell: str) -> str:
    """Keep a spreadsheet from running a cell as a formula, by the usual leading apostrophe."""
    risky = cell.lstrip("'")[:1] in tuple("=+-@\t\r") and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if risky else cell


def from_inert(cell: str) -> str:
    """Undo `inert`, so that our own CSV files read back unchanged."""
    return cell[1:] if cell[:1] == "'" and inert(cell[1:]) == cell else cell
