"""The standard layout of MIT-States, UT-Zappos and C-GQA."""

import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from pairsight.core.errors import InputError, first_line
from pairsight.core.photos import LFS_CAUSE, LFS_START
from pairsight.core.vocabulary import NamedPair
from pairsight.data.dataset import SPLITS, Dataset, Problem, Record
from pairsight.data.text_files import read_text

SPLIT_FOLDER = "compositional-split-natural"
METADATA = f"metadata_{SPLIT_FOLDER}.t7"
_IMAGE_FOLDERS = ("images", "_images", "ut-zap50k-images", "release_dataset/images")
_OLD_CGQA_SIZE = (453, 870)


def is_benchmark(folder: Path) -> bool:
    """Whether a folder has any part of the layout."""
    return (folder / METADATA).exists() or (folder / SPLIT_FOLDER).exists()


def _require(path: Path) -> Path:
    if not path.is_file():
        raise InputError(
            f"{path}: missing from the benchmark folder. Unpack the benchmark's split archive "
            "there, or run `pairsight data download`."
        )
    return path


def _read_pairs(path: Path) -> list[NamedPair]:
    pairs = []
    for number, line in enumerate(read_text(_require(path)).text.splitlines(), 1):
        match line.split():
            case [attribute, object_]:
                pairs.append((attribute, object_))
            case []:
                pass
            case _:
                raise InputError(
                    f"{path}, line {number}: expected an attribute and an object, found {line!r}. "
                    "Join the words of one name with underscores."
                )
    return pairs


def _read_metadata(path: Path) -> list[dict[str, Any]]:
    import torch

    remedy = "Download the benchmark's split archive again."
    _require(path)
    try:
        entries = torch.load(path, weights_only=True)
    except Exception as error:  # Damaged pickles surface as many types.
        with path.open("rb") as file:
            if file.read(len(LFS_START)) == LFS_START:
                raise InputError(f"{path}: {LFS_CAUSE}") from error
        cause = (
            "it holds more than plain data" if "Weights only" in str(error) else first_line(error)
        )
        raise InputError(f"{path}: cannot be read safely ({cause}). {remedy}") from error
    keys = {"image", "attr", "obj", "set"}
    if not isinstance(entries, list) or not all(
        isinstance(entry, dict) and keys <= entry.keys() for entry in entries
    ):
        raise InputError(f"{path}: is not a list of records with image, attr, obj, set. {remedy}")
    return entries


def _locate(entry: dict[str, Any], roots: list[str], is_folder: Callable[[str], bool]) -> str:
    """Find an image whether or not the download was reorganised."""
    folder, _, name = str(entry["image"]).rpartition("/")
    spellings = (folder, folder.replace("_", " "), folder.replace(" ", "_"))
    names = [os.path.join(spelling, name) for spelling in spellings]
    if "_image" in entry:
        names.append(str(entry["_image"]))
    places = [(root, name) for root in roots for name in dict.fromkeys(names)]
    # An image that is missing is named in the layout of which a folder is there.
    for fits in (
        lambda root, name: os.path.isfile(os.path.join(root, name)),
        lambda root, name: is_folder(os.path.join(root, name.partition("/")[0])),
    ):
        if place := next((place for place in places if fits(*place)), None):
            return os.path.join(*place)
    return os.path.join(*places[0])


def read_benchmark(folder: Path, images: Path | None = None) -> Dataset:
    """Read the records that the protocol uses: those with a split and a listed pair."""
    listed = {split: _read_pairs(folder / SPLIT_FOLDER / f"{split}_pairs.txt") for split in SPLITS}
    known = {pair for pairs in listed.values() for pair in pairs}
    places = [images] if images else [folder / name for name in _IMAGE_FOLDERS]
    roots = [str(place) for place in places if place.is_dir()] or [str(places[0])]
    entries, is_folder = _read_metadata(folder / METADATA), cache(os.path.isdir)
    records = [
        Record(
            _locate(entry, roots, is_folder),
            entry["attr"],
            entry["obj"],
            entry["set"] if entry["set"] in SPLITS else "test",
        )
        for entry in entries
        if entry["attr"] != "NA" and entry["set"] != "NA" and (entry["attr"], entry["obj"]) in known
    ]
    notes = []
    if outside := len(entries) - len(records):
        notes.append(f"{outside:,} records of the metadata are outside the benchmark's split.")

    problems = []
    for split in SPLITS:
        pictured = {record.pair for record in records if record.split == split}
        path = folder / SPLIT_FOLDER / f"{split}_pairs.txt"
        for pair in sorted(set(listed[split]) - pictured):
            message = f"{path}: '{' '.join(pair)}' has no {split} image."
            problems.append(Problem("pair without images", message, unusable=0))
        for pair in sorted(pictured - set(listed[split])):
            message = f"{path}: lacks '{' '.join(pair)}', which has {split} images. It is added."
            problems.append(Problem("unlisted pair", message, unusable=0))
            listed[split].append(pair)
    if (len({a for a, _ in known}), len({o for _, o in known})) == _OLD_CGQA_SIZE:
        message = (
            f"{folder}: this is the old C-GQA (453 attributes, 870 objects), whose results do not "
            "compare with recent papers'. `pairsight data download c-gqa` gets the 413 x 674 one."
        )
        problems.insert(0, Problem("old C-GQA", message, unusable=0))
    return Dataset(str(folder), records, problems, notes, listed, split_origin="the benchmark")
