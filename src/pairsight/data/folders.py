"""Folders whose names are the labels."""

import os
import re
import shlex
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from pairsight.core.vocabulary import to_words
from pairsight.data.companions import Folder, mask_files, mask_folders
from pairsight.data.dataset import Dataset, DataSettings, Problem, Record
from pairsight.data.folder_levels import Levels, read_levels, swapped
from pairsight.data.image_files import dead_link, is_image_name, walk_files
from pairsight.data.labels import clean_labels

_PLACEHOLDER = re.compile(
    r"(un|not[ -]?)(labell?ed|sorted|categori[sz]ed|classified|annotated)( \w+)?"
    r"|to[ -]?(do|label|sort|review)|(new|untitled) folder( \(?\d+\)?)?"
)
# Above other folders, this is a defect: a bottle without its label.
_NO_LABEL = re.compile(r"no[ -]?(labels?|class|category)")


@dataclass(frozen=True)
class Tree:
    """The files under a folder."""

    root: Path
    images: dict[Folder, list[str]]
    others: list[str]

    @classmethod
    def of(cls, root: Path) -> "Tree":
        """List a folder."""
        images: dict[Folder, list[str]] = defaultdict(list)
        others, start = [], len(os.path.join(root, ""))
        for path in walk_files(str(root)):
            if is_image_name(path):
                images[tuple(path[start:].split(os.sep)[:-1])].append(path)
            else:
                others.append(path)
        return cls(root, dict(images), others)


def _is_placeholder(folder: Folder) -> bool:
    names = [to_words(name) for name in folder]
    return any(map(_PLACEHOLDER.fullmatch, names)) or any(map(_NO_LABEL.fullmatch, names[-1:]))


def _photos(tree: Tree, data: Dataset) -> dict[Folder, list[str]]:
    """Return the images that may be labelled photos, and account for the other files in `data`."""
    photos, masks, of_masks = {}, [], mask_folders(tree.images)
    for folder, paths in tree.images.items():
        own = set(paths) if folder in of_masks else mask_files(paths)
        masks += sorted(own)
        kept = [path for path in paths if path not in own]
        if kept and _is_placeholder(folder):
            message = (
                f"{tree.root.joinpath(*folder)}: its name says that its {len(kept):,} images have "
                "no label, so they are left out. If it is a label, give it another name."
            )
            data.problems.append(Problem("placeholder folder", message, unusable=0))
        elif kept:
            photos[folder] = kept
    if masks:
        data.notes.append(f"{len(masks):,} images are masks, and left out, such as {masks[0]}.")
    others = []
    for path in tree.others:
        if not os.path.splitext(path)[1][1:].isalpha() and (cause := dead_link(path)):
            data.problems.append(Problem("dead link", f"{path}: {cause}"))
        else:
            others.append(path)
    if others:
        data.notes.append(f"{len(others):,} files are not images, such as {others[0]}.")
    return photos


def _explain(levels: Levels, data: Dataset) -> None:
    folder, (attribute, object_) = next(iter(levels.pairs.items()))
    data.notes.append(
        f"Reading folders as {levels.pattern}: {'/'.join(folder)} has the attribute {attribute!r} "
        f"and the object {object_!r}. If they are the other way round, pass --folders "
        f"{swapped(levels.pattern)}."
    )
    if group := levels.groups.get(folder):
        data.notes.append(f"Each folder such as {group} is one product, whose photos share a side.")
    if levels.rival:
        message = (
            f"{data.source}: the names on one level look like whole pairs. If they are, pass "
            f"--folders {shlex.quote(levels.rival)}. If not, --folders {levels.pattern}."
        )
        data.problems.append(Problem("unclear folders", message, unusable=0))


def read_tree(tree: Tree, settings: DataSettings) -> Dataset:
    """Give each photo the labels and the side that its folders name."""
    data = Dataset(str(tree.root), [], split_origin="the folders' names")
    photos = _photos(tree, data)
    levels = read_levels(photos, settings.folders)
    for folder, paths in photos.items():
        place = tree.root.joinpath(*folder)
        if folder in levels.pairs:
            rest = (*levels.pairs[folder], levels.sides.get(folder), levels.groups.get(folder))
            data.records.extend(Record(path, *rest) for path in paths)
        elif levels.sides and folder not in levels.sides:
            message = (
                f"{place}: its {len(paths):,} images are outside train, val and test. "
                "Move them into one of those."
            )
            data.problems.append(Problem("unknown split", message, len(paths)))
        else:
            message = (
                f"{place}: the attribute and the object of its {len(paths):,} images cannot be "
                "told from its name. Name it attribute_object, with one underscore (as in "
                "'dark red_rain coat'), or say what each level is, as in "
                "--folders '*/object/attribute'."
            )
            data.problems.append(Problem("unlabelled folder", message, len(paths)))
    if levels.pairs and not settings.folders:
        _explain(levels, data)
    return clean_labels(data)


def read_folders(root: Path, settings: DataSettings | None = None) -> Dataset:
    """Read `attribute_object/`, `attribute/object/` and the like, perhaps in `train/`."""
    return read_tree(Tree.of(root), settings or DataSettings())
