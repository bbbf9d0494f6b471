"""Folders whose names are the labels."""

import os
from collections import defaultdict
from pathlib import Path

from pairsight.data.dataset import Dataset, Problem, Record
from pairsight.data.image_files import is_image_name, walk_files
from pairsight.data.labels import clean_labels, split_name


def _pair_in_name(name: str) -> tuple[str, str] | None:
    """Split at the only underscore or, in a name without any, at the only space."""
    parts = [part for part in name.split("_") if part.strip()] if "_" in name else name.split()
    return (parts[0], parts[1]) if len(parts) == 2 else None


def read_folders(root: Path) -> Dataset:
    """Read `attribute_object/`, `attribute object/` or `attribute/object/`, perhaps in `train/`."""
    images: dict[tuple[str, ...], list[str]] = defaultdict(list)
    others = []
    for path in walk_files(str(root)):
        if is_image_name(path):
            images[tuple(path[len(str(root)) + 1 :].split(os.sep)[:-1])].append(path)
        else:
            others.append(path)
    has_splits = any(len(parts) > 1 and split_name(parts[0]) == "train" for parts in images) or all(
        parts and split_name(parts[0]) for parts in images
    )
    layout = {parts: parts[1:] if has_splits else parts for parts in images}
    flat = {names[0] for names in layout.values() if len(names) == 1 and _pair_in_name(names[0])}

    records, problems = [], []
    for parts, paths in images.items():
        names = layout[parts]
        pair = None
        if len(names) == 1:
            pair = _pair_in_name(names[0])
        elif len(names) == 2 and not flat:
            pair = names[0], names[1]
        if has_splits and not (parts and split_name(parts[0])):
            message = (
                f"{root.joinpath(*parts)}: its {len(paths):,} images are outside train, val and "
                "test. Move them into one of those."
            )
            problems.append(Problem("unknown split", message, len(paths)))
        elif pair is None:
            message = (
                f"{root.joinpath(*parts)}: the attribute and the object of its {len(paths):,} "
                "images cannot be told from its name. Name every folder attribute_object, with one "
                "underscore (as in 'dark red_rain coat'), or every folder attribute/object."
            )
            problems.append(Problem("unlabelled folder", message, len(paths)))
        else:
            split = split_name(parts[0]) if has_splits else None
            records += [Record(path, *pair, split) for path in paths]
    notes = [f"{len(others):,} files are not images, such as {others[0]}."] if others else []
    return clean_labels(Dataset(str(root), records, problems, notes))
