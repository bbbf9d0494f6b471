"""Writing a table of results as CSV or as a workbook, in which text stays text."""

import csv
import zipfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from pairsight.core.errors import InputError
from pairsight.core.files import replacing
from pairsight.core.outputs import Output, PathLike, check_output
from pairsight.data.tables import inert

Cell = str | float | bool | None
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_LENGTH = 1_048_576, 16_384, 32_767


def cell_text(cell: Cell) -> str:
    """Spell a cell for CSV."""
    if isinstance(cell, bool):
        return str(cell).lower()
    return f"{cell:.6g}" if isinstance(cell, float) else "" if cell is None else str(cell)


def _is_workbook(path: Path) -> bool:
    return path.suffix.lower() == ".xlsx"


def _header_of(path: Path) -> list[str]:
    if not _is_workbook(path):
        with path.open(encoding="utf-8", errors="replace", newline="") as file:
            return next(csv.reader([file.readline(100_000).replace("\0", "")]), [])
    from openpyxl import load_workbook

    try:
        with path.open("rb") as file:
            sheets = load_workbook(file, read_only=True).worksheets
            return list(map(str, next(sheets[0].values, ()))) if len(sheets) == 1 else []
    except (zipfile.BadZipFile, KeyError, ValueError, OSError):
        return []


def _write_workbook(path: Path, shown: Path, rows: Iterable[Sequence[Cell]]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    book = Workbook(write_only=True)
    sheet = book.create_sheet("pairsight")
    sheet.freeze_panes = "A2"

    def typed(cell: Cell) -> object:
        if not isinstance(cell, str) or not cell:
            return None if cell == "" else cell
        text = cell.encode("utf-8", "backslashreplace").decode()
        made = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub(lambda m: repr(m[0])[1:-1], text))
        made.data_type = "s"  # Or one that starts with "=" would be a formula.
        return made

    for number, row in enumerate(rows, 1):
        longest = max(len(cell_text(cell)) for cell in row)
        if number > _SHEET_ROWS or len(row) > _SHEET_COLUMNS or longest > _CELL_LENGTH:
            sheet.close()
            raise InputError(
                f"{shown}: a sheet holds {_SHEET_ROWS:,} rows of {_SHEET_COLUMNS:,} cells of "
                f"{_CELL_LENGTH:,} characters, and row {number:,} is past that. Write a .csv file."
            )
        sheet.append([typed(cell) for cell in row])
    book.save(path)


@dataclass(frozen=True)
class TableFile:
    """A kind of table that pairsight writes. An earlier one is known by its header."""

    name: str
    is_own_header: Callable[[list[str]], bool]

    def check(self, path: PathLike, inputs: Iterable[PathLike | None] = ()) -> None:
        """Refuse a path before any work is done."""
        kind = Output(self.name, "--out", lambda own: self.is_own_header(_header_of(own)))
        check_output(path, kind, inputs)
        if Path(path).suffix.lower() not in (".csv", ".xlsx"):
            raise InputError(f"{path}: give --out a name that ends in .csv or .xlsx.")

    def write(self, path: PathLike, header: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
        """Write the whole table, or leave any earlier one as it was."""
        self.check(path)
        with replacing(Path(path)) as partial:
            if _is_workbook(Path(path)):
                return _write_workbook(partial, Path(path), chain([header], rows))
            with partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
                lines = ([inert(cell_text(cell)) for cell in row] for row in chain([header], rows))
                csv.writer(file).writerows(lines)
