"""Files that go with a photo and are no photos of their own: masks, and augmented copies."""

import os
import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

from pairsight.core.vocabulary import to_words
from pairsight.data.dataset import Dataset
from pairsight.data.endings import folded, stem
from pairsight.data.sides import split_name

Folder = tuple[str, ...]
"""The names that lead to a folder from the top of its tree."""
PHOTO_FOLDER = re.compile(r"(jpeg|raw |rgb )?(images?|imgs?|photos|pics|rgb)")
_MASK_FOLDER = re.compile(
    r"ground[ -]?truths?|annotations?|segmentations?( ?(class|object|masks?))?|(gt|seg) masks?"
)
# These can be objects too.
_MAYBE_MASK_FOLDER = re.compile(r"masks?|labels?|gt")
_MASK_WORD = "masks?|gt|seg|segmentation|label|matte|alpha"
_MASK_FILE = re.compile(rf"(.+?)[-_. ](?:{_MASK_WORD})(?:[-_]?\d+)?|(?:{_MASK_WORD})[-_](.+)")
_CHANGE = (
    r"aug(?:mented|mentation)?|copy|[hv]?flip(?:ped)?(?:[-_]?(?:h|v|lr|tb|ud))?|mirror(?:ed)?"
    r"|rot(?:ated?)?|blur(?:red)?|nois[ey]"
)
_COPY_MARK = re.compile(
    rf"[-_. ]+\(?(?:{_CHANGE})(?:[-_ ]?\(?\d{{1,3}})?\)?$"
    r"|^(?:aug(?:mented)?(?:[-_]?\d+)?[-_]|copy of )"
    # The original's extension, or a tool's tag, and then a hash.
    r"|(?:[_.](?:jpe?g|png|webp|bmp|tiff?)(?:\.[a-z]+)?[._]|\.[a-z]+\.)[0-9a-f-]{16,}$"
)


def children_of(folders: Collection[Folder]) -> dict[Folder, set[str]]:
    """Return the names inside each folder that lies above one of these."""
    children: dict[Folder, set[str]] = defaultdict(set)
    for folder in folders:
        for depth, name in enumerate(folder):
            children[folder[:depth]].add(name)
    return children


def mask_folders(folders: Collection[Folder]) -> set[Folder]:
    """Of the folders that hold images, return those whose images are masks."""
    children = children_of(folders)

    def holds_masks(parent: Folder, name: str) -> bool:
        if not _MAYBE_MASK_FOLDER.fullmatch(to_words(name)):
            return _MASK_FOLDER.fullmatch(to_words(name)) is not None
        # Such a folder must lie beside photos or their tree, and not among labels.
        beside = children[parent] - {name}
        return (
            (parent in folders and not beside)
            or any(PHOTO_FOLDER.fullmatch(to_words(other)) for other in beside)
            or len({split_name(other) for other in beside} - {None}) > 1
            or not beside.isdisjoint(children.get((*parent, name), ()))
        )

    tops = {(*p, name) for p, names in children.items() for name in names if holds_masks(p, name)}
    return {f for f in folders if any(f[: depth + 1] in tops for depth in range(len(f)))}


def mask_files(paths: list[str]) -> set[str]:
    """Of one folder's images, return those that are named as the mask of another."""
    stems = {path: folded(stem(os.path.basename(path))) for path in paths}
    present = set(stems.values())
    matches = ((path, _MASK_FILE.fullmatch(name)) for path, name in stems.items())
    return {path for path, match in matches if match and (match[1] or match[2]) in present}


def _original(name: str) -> str:
    while (shorter := _COPY_MARK.sub("", name)) != name:
        name = shorter
    return name


def group_copies(data: Dataset) -> Dataset:
    """Put photos in one group if they have the same labels, and are named as copies of one."""
    names = [folded(stem(os.path.basename(record.path))) for record in data.records]
    originals = list(map(_original, names))
    if originals == names:
        return data
    families: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for number, (record, original) in enumerate(zip(data.records, originals, strict=True)):
        if record.group is None and original:
            families[original, *record.pair].append(number)
    records, groups = list(data.records), []
    for (original, *pair), members in families.items():
        copies = [number for number in members if names[number] != original]
        # Without an original or a number, `img_aug_1` and `img_aug_2` may be of two photos.
        is_named = len(copies) < len(members) or re.search(r"\d", original)
        if (
            copies
            and len(members) > 1
            and (is_named or re.search("[0-9a-f]{12}", names[copies[0]]))
        ):
            groups.append(records[copies[0]].path)
            for number in members:
                records[number] = replace(records[number], group=" ".join([*pair, original]))
    notes = [
        f"{len(groups):,} photos have copies, such as {path}. A split that pairsight makes keeps "
        "each with its copies."
        for path in groups[:1]
    ]
    return replace(data, records=records, notes=data.notes + notes)
