"""One entry point for every kind of labelled data."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pairsight.core.errors import InputError
from pairsight.data.benchmark import is_benchmark, read_benchmark
from pairsight.data.companions import group_copies
from pairsight.data.dataset import Dataset, DataSettings
from pairsight.data.folder_tables import open_label_table, other_sides, tables_or_folders
from pairsight.data.folders import Tree, read_tree
from pairsight.data.given_splits import kept_or_dropped
from pairsight.data.image_files import dead_link, is_image_name
from pairsight.data.label_columns import chosen_columns
from pairsight.data.label_tables import read_label_table
from pairsight.data.sampling import take_sample
from pairsight.data.tables import table_from_records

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


def _refuse_columns(folder: Path, settings: DataSettings) -> None:
    named = [f"{role}-column" for role, column in chosen_columns(settings).items() if column]
    if named := ["several"] * bool(settings.several) + named:
        raise InputError(f"{folder}: is a folder, so --{named[0]} does not apply. Give a table.")


def _read_folder(folder: Path, settings: DataSettings) -> Dataset:
    if is_benchmark(folder):
        _refuse_columns(folder, settings)
        images = Path(settings.images).expanduser().absolute() if settings.images else None
        return read_benchmark(folder, images)
    tree = Tree.of(folder)
    data = read_tree(tree, settings)
    if not settings.folders:
        data = tables_or_folders(tree, data, settings)
    if not data.tables:
        _refuse_columns(folder, settings)
    return data


def _read_source(source: Source, settings: DataSettings) -> Dataset:
    path = None
    if isinstance(source, str | os.PathLike):
        path = Path(os.path.abspath(os.path.expanduser(source)))
    if path and (not os.path.exists(path) or (is_image_name(path.name) and not path.is_dir())):
        cause = "is a single image" if os.path.exists(path) else "no such file or folder"
        remedy = "Give a table of labels, a folder of labelled folders, or a benchmark folder."
        raise InputError(f"{path}: {dead_link(path) or f'{cause}. {remedy}'}")
    if settings.folders and not (path and path.is_dir() and not is_benchmark(path)):
        raise InputError(
            f"{path or 'The records'}: --folders applies only to labelled folders. Leave it out."
        )
    if path is None:
        return _read_records(source, settings)
    if path.is_dir():
        return _read_folder(path, settings)
    data = read_label_table(open_label_table(path, settings), path.parent, settings)
    if others := other_sides(path):
        data.notes.append(f"{others[0]} is not read. To keep that split, give the tables' folder.")
    return data


def read_data(source: Source, settings: DataSettings | None = None) -> Dataset:
    """Read a benchmark folder, labelled folders, a table or records. No image is opened."""
    settings = settings or DataSettings()
    if settings.images and not (images := Path(settings.images).expanduser()).is_dir():
        cause = dead_link(images) or "no such folder. Give --images the photos' folder."
        raise InputError(f"{settings.images}: {cause}")
    data = kept_or_dropped(_read_source(source, settings), settings.new_split)
    if data.listed_pairs is None:
        data = group_copies(data)
    return take_sample(data, settings.sample, settings.sample_seed) if settings.sample else data
