"""The cells of an xlsx workbook, as its user sees them."""

import re
import warnings
import zipfile
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pairsight.core.errors import InputError, first_line
from pairsight.data.text_files import MAX_FILE_BYTES

# openpyxl has already turned an escaped `_x0041_` into a plain one, and tiles are named so.
_ESCAPE = re.compile(r"_x(000[ABD]|005F)_", re.IGNORECASE)
_PADDED = re.compile(r'(?:"([^"]*)")?(00+)')
_MERGE = re.compile(rb"""<(?:\w+:)?mergeCell\s[^>]*?ref=["']([A-Z]+\d+:[A-Z]+\d+)["']""")
_CHUNK = 1 << 20


@dataclass(frozen=True)
class Sheet:
    """A sheet's numbered rows, without the blank ones."""

    title: str
    state: str
    """visible, hidden or veryHidden."""
    rows: list[tuple[int, list[str]]]


def _shown(cell: Any, spell: Callable[[Any], str]) -> str:
    if isinstance(cell.value, str):
        return _ESCAPE.sub(lambda match: chr(int(match[1], 16)), cell.value)
    text = spell(cell.value)
    if text.isdecimal() and cell.has_style and (padded := _PADDED.fullmatch(cell.number_format)):
        return (padded[1] or "") + text.zfill(len(padded[2]))
    return text


def _merged_ranges(sheet: Any) -> set[bytes]:
    """openpyxl drops these from a streamed sheet, and makes an object of each cell otherwise."""
    found, text = set(), b""
    with sheet._get_source() as source:
        while chunk := source.read(_CHUNK):
            text = text[-200:] + chunk
            found.update(_MERGE.findall(text))
    return found


def _read_sheet(sheet: Any, spell: Callable[[Any], str]) -> Sheet:
    from openpyxl.utils import range_boundaries

    sheet.reset_dimensions()  # Some programs store a wrong size, which would cut rows.
    cells = ([_shown(cell, spell) for cell in row] for row in sheet.iter_rows())
    rows = [(number, row) for number, row in enumerate(cells, 1) if any(map(str.strip, row))]
    numbers = [number for number, _ in rows]
    for span in _merged_ranges(sheet):
        column, top, _, bottom = range_boundaries(span.decode())
        covered = rows[bisect_left(numbers, top) : bisect_right(numbers, bottom)]
        if covered and covered[0][0] == top and len(covered[0][1]) >= column:
            for _, row in covered[1:]:
                row += [""] * (column - len(row))
                row[column - 1] = row[column - 1] or covered[0][1][column - 1]
    return Sheet(sheet.title, sheet.sheet_state, rows)


def read_sheets(path: Path, spell: Callable[[Any], str]) -> list[Sheet]:
    """Read every sheet. A cell that is merged downwards counts in each of its rows."""
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > 2 * MAX_FILE_BYTES:
                raise ValueError("it unpacks to more than the limit of 1 GB")
        with warnings.catch_warnings(), path.open("rb") as file:
            warnings.simplefilter("ignore")  # They concern styles and macros, which we do not read.
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            if not book.worksheets:
                raise ValueError("it has no sheet of cells")
            return [_read_sheet(sheet, spell) for sheet in book.worksheets]
    except Exception as error:  # openpyxl passes on its XML and zip libraries' types.
        raise InputError(
            f"{path}: cannot be read as a workbook ({first_line(error)}). "
            "Save it again as xlsx without a password, or as CSV."
        ) from error
