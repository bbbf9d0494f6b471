"""One entry point for every kind of labelled data."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from pairsight.core.errors import InputError
from pairsight.data.benchmark import is_benchmark, read_benchmark
from pairsight.data.columns import header_score
from pairsight.data.dataset import Dataset, DataSettings
from pairsight.data.folders import read_folders
from pairsight.data.image_files import is_image_name, is_stray
from pairsight.data.label_tables import chosen_columns, read_label_table
from pairsight.data.tables import TABLE_SUFFIXES, read_table, table_from_records

Source = str | os.PathLike[str] | Iterable[Any]
"""A path, a data frame, or records: dictionaries or (image, attribute, object[, split]) tuples."""


def _read_records(source: Any, settings: DataSettings) -> Dataset:
    if hasattr(source, "to_dicts"):  # polars
        source = source.to_dicts()
    elif hasattr(source, "to_dict"):  # pandas
        source = source.to_dict("records")
    if not isinstance(source, Iterable):
        raise InputError(f"The data must be a path, a data frame or records, not {source!r}.")
    names = ("image", "attribute", "object", "split")
    entries = (
        dict(zip(names, entry, strict=False))
        if isinstance(entry, tuple | list) and len(entry) in (3, 4)
        else entry
        for entry in source
    )
    table = table_from_records("the records", enumerate(entries, 1))
    return read_label_table(table, Path.cwd(), settings)


def _has_labels(path: Path, settings: DataSettings) -> bool:
    score = header_score(
        {role: chosen_columns(settings)[role] for role in ("image", "attribute", "object")}
    )
    return score(read_table(path, score, settings.encoding).header) == 3


def _read_folder(folder: Path, settings: DataSettings) -> Dataset:
    if is_benchmark(folder):
        images = Path(settings.images).expanduser().absolute() if settings.images else None
        data = read_benchmark(folder, images)
    else:
        data = read_folders(folder)
        suffixes = set(TABLE_SUFFIXES) - {".txt", ".json"}
        tables = [
            p for p in folder.iterdir() if p.suffix.lower() in suffixes and not is_stray(p.name)
        ]
        if len(tables) == 1 and (len(data.all_pairs()) < 2 or _has_labels(tables[0], settings)):
            data = read_data(tables[0], settings)
            return replace(data, notes=[f"Reading the labels from {tables[0]}.", *data.notes])
    named = [f"{role}-column" for role, column in chosen_columns(settings).items() if column]
    if named := ["several"] * bool(settings.several) + named:
        raise InputError(f"{folder}: is a folder, so --{named[0]} does not apply. Give a table.")
    return data


def read_data(source: Source, settings: DataSettings | None = None) -> Dataset:
    """Read a benchmark folder, labelled folders, a table or records. No image is opened."""
    settings = settings or DataSettings()
    if settings.images and not Path(settings.images).expanduser().is_dir():
        raise InputError(f"{settings.images}: no such folder. Give --images the photos' folder.")
    if not isinstance(source, str | os.PathLike):
        return _read_records(source, settings)
    path = Path(os.path.abspath(os.path.expanduser(source)))
    if os.path.isdir(path):
        return _read_folder(path, settings)
    if not os.path.exists(path) or is_image_name(path.name):
        cause = "is a single image" if os.path.exists(path) else "no such file or folder"
        raise InputError(
            f"{path}: {cause}. Give a table of labels, a folder of labelled folders, "
            "or a benchmark folder."
        )
    table = read_table(path, header_score(chosen_columns(settings)), settings.encoding)
    return read_label_table(table, path.parent, settings)
