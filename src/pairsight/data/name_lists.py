"""Files that list names or pairs, such as the allowed pairs of a prediction."""

import csv
import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pairsight.core.console import say
from pairsight.core.errors import InputError, suggestion
from pairsight.core.vocabulary import Indices, Vocabulary, label_key, tidy
from pairsight.data.columns import find_columns, header_score
from pairsight.data.dataset import DataSettings
from pairsight.data.pair_tables import PAIR_COLUMNS, pairs_in_table, table_of_pairs
from pairsight.data.tables import from_inert, read_table
from pairsight.data.text_files import read_text


def _lines(path: Path, encoding: str | None) -> list[tuple[int, str]]:
    lines = enumerate(read_text(path, encoding).text.splitlines(), 1)
    filled = [(number, line.strip()) for number, line in lines if line.strip(" \t,;")]
    if not filled:
        raise InputError(f"{path}: is empty. Write one entry on each line.")
    return filled


def read_names(path: Path, encoding: str | None = None) -> list[str]:
    """Read one name per line. A repeated name counts once."""
    names: dict[str, str] = {}
    for _, line in _lines(path, encoding):
        names.setdefault(label_key(line), tidy(line))
    return list(names.values())


def readings(text: str, vocabulary: Vocabulary) -> set[tuple[int, int]]:
    """Return every way to read a text as a known attribute followed by a known object."""
    cuts = [
        (text[:i], text[i + 1 :]) for i, mark in enumerate(text) if re.match(r"[\s,;|_/]", mark)
    ]
    for delimiter in ",;\t" if '"' in text and text.isprintable() else "":
        cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
        cuts += [(cells[0], cells[1])] if len(cells) == 2 else []
    found = ((vocabulary.find("attribute", a), vocabulary.find("object", o)) for a, o in cuts)
    return {(a, o) for a, o in found if a is not None and o is not None}


def _pairs_in_lines(
    path: Path, vocabulary: Vocabulary, encoding: str | None
) -> list[tuple[int, int]]:
    pairs: list[tuple[int, int]] = []
    for number, line in _lines(path, encoding):
        found = readings(line, vocabulary) or readings(line.rstrip(",;"), vocabulary)
        if len(found) != 1:
            known = (" ".join(vocabulary.names(pair)) for pair in vocabulary.seen[:5000])
            cause = "can be read as several pairs" if found else "is no known attribute and object"
            raise InputError(
                f"{path}, line {number}: {line!r} {cause}. Write attribute, comma, object. "
                + suggestion(line, known)
            )
        pairs += found
    return pairs


def read_pairs(path: Path, vocabulary: Vocabulary, settings: DataSettings | None = None) -> Indices:
    """Read a table or a catalogue with attribute and object columns, or one pair per line."""
    settings = settings or DataSettings()
    if labelled := table_of_pairs(path, vocabulary, settings):
        pairs = pairs_in_table(labelled, vocabulary)
    else:
        pairs = _pairs_in_lines(path, vocabulary, settings.encoding)
    return vocabulary.union(vocabulary.encode(map(vocabulary.names, set(pairs))))


def read_pair_scores(path: Path, vocabulary: Vocabulary) -> NDArray[np.float32]:
    """Read a score for pairs of the open world. A pair that is not listed gets the lowest."""
    chosen = {**PAIR_COLUMNS, "score": None}
    table = read_table(path, header_score(chosen))
    columns = find_columns(table, chosen)
    scores = np.full((len(vocabulary.attributes), len(vocabulary.objects)), np.nan, np.float32)
    unknown = 0
    for number, row in table.rows:
        attribute, object_ = (vocabulary.find(k, from_inert(row[columns[k]])) for k in PAIR_COLUMNS)
        text = row[columns["score"]].strip()
        overflows = any(cell.strip() for cell in row[len(table.header) :])
        if overflows or not re.fullmatch(r"[+-]?(\d+[.,]?\d*|\.\d+)([eE][+-]?\d\d?)?", text):
            raise InputError(
                f"{path}, row {number}: its score is not one number. Write it like 0.25."
            )
        if attribute is None or object_ is None:
            unknown += 1
        else:
            scores[attribute, object_] = float(text.replace(",", "."))
    if np.isnan(scores).all():
        raise InputError(f"{path}: scores none of the data's pairs. Use the data's own names.")
    if unknown:
        say(f"{path}: {unknown:,} rows are about names that the data does not have.")
    return np.nan_to_num(scores, nan=float(np.nanmin(scores))).ravel()


def read_other_names(
    path: Path, vocabulary: Vocabulary, encoding: str | None = None
) -> dict[str, list[str]]:
    """Read a table with the columns label and name, which has a row for each name of a label."""
    chosen = {"label": "label", "name": "name"}
    table = read_table(path, header_score(chosen), encoding)
    if header_score(chosen)(table.header) < len(chosen):
        raise InputError(f"{path}: needs the columns label and name. Add that header row.")
    columns = find_columns(table, chosen)
    sides = {"attribute": vocabulary.attributes, "object": vocabulary.objects}
    names: dict[str, list[str]] = {}
    for number, row in table.rows:
        label, name = (tidy(from_inert(row[columns[role]])) for role in chosen)
        places = {kind: vocabulary.find(kind, label) for kind in sides}
        found = {sides[kind][place] for kind, place in places.items() if place is not None}
        if not found:
            hint = suggestion(label, vocabulary.attributes + vocabulary.objects)
            raise InputError(f"{path}, row {number}: {label!r} is in neither list. {hint}")
        if not name or any(cell.strip() for cell in row[len(table.header) :]):
            raise InputError(f"{path}, row {number}: needs one name. Give each name its own row.")
        for own in found:
            names[own] = list(dict.fromkeys([*names.get(own, []), name]))
    if not names:
        raise InputError(f"{path}: has a header but no names. Add a row for each name.")
    return names
