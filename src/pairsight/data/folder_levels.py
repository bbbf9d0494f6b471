"""Working out what each level of a tree of folders stands for."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

from pairsight.core.errors import InputError
from pairsight.core.vocabulary import label_key, to_words
from pairsight.data.companions import PHOTO_FOLDER, Folder, children_of
from pairsight.data.folder_names import Halves, divide_names, is_firmly_divided, sharing
from pairsight.data.sides import find_sides, split_name

_BOTH = re.compile(r"(attribute|object)[\s_,+.-]+(attribute|object)")
_OCCASION = re.compile(
    r"(batch|part|shoot|session|day|cam|camera|lot|view)([\W\d].*)?|originals?|aug(mented)?"
    r"|(front|back|side|top|bottom|left|right)( view)?|(mon|tues|wednes|thurs|fri|satur|sun)day"
)
_SOUND = re.compile(r"good|ok|healthy|normal|intact|undamaged|flawless|no defects?|defect.free")


@dataclass(frozen=True)
class Pattern:
    """What `--folders` says."""

    object_first: bool
    levels: tuple[str, ...]
    """Each level's role. The level whose names hold both labels is "pair"."""

    @classmethod
    def parse(cls, text: str) -> "Pattern":
        levels = [level.strip() for level in re.split(r"[/\\]", text.lower().strip("/\\ "))]
        labels = re.findall("attribute|object", text.lower())
        roles = tuple("pair" if _BOTH.fullmatch(level) else level for level in levels)
        known = set(roles) <= {"attribute", "object", "pair", "split", "group", "*"}
        repeated = roles.count("split") > 1 or roles.count("group") > 1 or "pair" in levels
        if sorted(labels) != ["attribute", "object"] or not known or repeated:
            raise InputError(
                f"--folders {text}: name attribute and object once each, as in object/attribute "
                "or object_attribute. Other levels are split, group or *."
            )
        return cls(labels[0] == "object", roles)

    @property
    def is_only_an_order(self) -> bool:
        """Whether the levels that hold the labels are still to be found."""
        return set(self.levels) <= {"attribute", "object", "pair"}


@dataclass
class Levels:
    """What a tree's folders say of their photos. A folder that does not say is left out."""

    pairs: dict[Folder, Halves] = field(default_factory=dict)
    sides: dict[Folder, str] = field(default_factory=dict)
    groups: dict[Folder, str] = field(default_factory=dict)
    pattern: str = ""
    """The order in which the labels were taken, as `--folders` spells it."""
    rival: str = ""
    """A pattern that would fit too."""


def _without_sides(folders: Collection[Folder]) -> tuple[dict[Folder, Folder], dict[Folder, str]]:
    """Take the split's folders out of the paths. Among other labels, `train` is a vehicle."""
    named = find_sides({name for folder in folders for name in folder})
    on_top = any(
        split_name(folder[0]) == "train" and (len(folder) > 2 or divide_names(folder[1:]))
        for folder in folders
        if len(folder) > 1
    )
    places = {f: [d for d, name in enumerate(f) if name in named] for f in folders}
    votes = Counter(depth for depths in places.values() for depth in depths)
    rest, sides = {}, {}
    for folder, depths in places.items():
        if depths and not (on_top and depths[0]):
            depth = 0 if on_top else max(depths, key=votes.__getitem__)
            sides[folder], label = named[folder[depth]]
            rest[folder] = (*folder[:depth], *[label] * bool(label), *folder[depth + 1 :])
    several = len(set(sides.values())) > 1 and len(sides) > len(folders) / 2
    if on_top or several or len(sides) == len(folders):
        return rest, sides
    return {folder: folder for folder in folders}, {}


def _without_photo_folders(paths: dict[Folder, Folder]) -> dict[Folder, Folder]:
    """Take out each folder such as `images` that has no sibling, in whichever branch it is."""
    children = children_of(paths)
    alone = {name for names in children.values() if len(names) == 1 for name in names}
    alone -= {name for names in children.values() if len(names) > 1 for name in names}
    wrappers = {name for name in alone if PHOTO_FOLDER.fullmatch(to_words(name))}
    return {f: tuple(name for name in path if name not in wrappers) for f, path in paths.items()}


def _only_counts(rows: set[Folder], level: int) -> bool:
    """Whether a level holds batches, views or items, whose names may never recur."""
    names = [label_key(name) for _, name in {(row[:level], row[level]) for row in rows}]
    numbered = len({re.sub(r"\d+", "0", name) for name in names}) == 1
    occasions = all(_OCCASION.fullmatch(to_words(name)) for name in names)
    return numbered or occasions or (level > 0 and len(set(names)) == len(names))


def _label_levels(rows: set[Folder], two_levels: bool) -> tuple[list[int], list[int]]:
    """Return the level or two that hold the labels, and the levels whose names look like pairs."""
    depth = len(next(iter(rows)))
    names = [{row[level] for row in rows} for level in range(depth)]
    varied = [level for level in range(depth) if len(set(map(label_key, names[level]))) > 1]
    firm = [level for level in varied if all(map(is_firmly_divided, names[level]))]
    if depth < 2:
        return list(range(depth)), []
    if len(varied) < 2:
        level = varied[0] if varied else depth - 1
        divides = sharing(names[level]) or (depth > 2 and divide_names(names[level]))
        return [level] if firm or divides else [0, 1] if depth == 2 else [], []
    paired = [level for level in varied if sharing(names[level]) == 2]
    if len(varied) == 2 and two_levels:
        return varied, []
    telling = [level for level in varied if level in paired or not _only_counts(rows, level)]
    if len(paired) == 1 and (paired in (firm, telling) or len(telling) > 2):
        return paired, []
    if len(varied) == 2:
        return varied, paired
    return (telling, paired) if len(telling) == 2 else ([], [])


def _pairs_at(paths: dict[Folder, Folder], levels: list[int]) -> dict[Folder, Halves]:
    if len(levels) != 1:
        return {f: (path[levels[0]], path[levels[1]]) for f, path in paths.items() if levels}
    halves = divide_names({path[levels[0]] for path in paths.values()})
    return {f: halves[path[levels[0]]] for f, path in paths.items() if path[levels[0]] in halves}


def _inferred(folders: Collection[Folder], stated: Pattern | None) -> Levels:
    paths, sides = _without_sides(folders)
    paths = _without_photo_folders(paths)
    depths = Counter(len(path) for path in paths.values() if path)
    if not depths:
        return Levels(sides=sides)
    depth = max(depths, key=lambda depth: (depths[depth], -depth))
    flat = divide_names({path[0] for path in paths.values() if len(path) == 1})
    if depth > 1 and sum(path[0] in flat for path in paths.values() if path) > len(paths) / 2:
        depth = 1  # The deeper folders lie inside labelled ones.
    paths = {folder: path for folder, path in paths.items() if len(path) == depth}
    levels, paired = _label_levels(set(paths.values()), bool(stated and len(stated.levels) == 2))
    found = Levels(_pairs_at(paths, levels), sides)
    found.pattern = "attribute_object" if len(levels) == 1 else "attribute/object"
    if levels and (below := levels[-1] + 1) < depth:
        items = {path[: below + 1] for path in paths.values()}
        # Folders inside the labelled ones, each with a name of its own, are products.
        if len({item[-1] for item in items}) == len(items) >= 2 * len(set(found.pairs.values())):
            found.groups = {folder: path[below] for folder, path in paths.items()}
    if paired:
        found.rival = "/".join("attribute_object" if d == paired[0] else "*" for d in range(depth))
    return found


def _stated(folders: Collection[Folder], pattern: Pattern) -> Levels:
    roles = pattern.levels
    paths, sides = ({f: f for f in folders}, {}) if "split" in roles else _without_sides(folders)
    paths = {folder: path for folder, path in paths.items() if len(path) >= len(roles)}
    if "split" in roles:
        names = {folder: path[roles.index("split")] for folder, path in paths.items()}
        named = find_sides(set(names.values()))
        sides = {folder: named[name][0] for folder, name in names.items() if name in named}
        paths = {folder: paths[folder] for folder in sides}
    levels = [level for level, role in enumerate(roles) if role in ("attribute", "object", "pair")]
    found = Levels(_pairs_at(paths, levels), sides)
    if "group" in roles:
        found.groups = {f: "/".join(path[: roles.index("group") + 1]) for f, path in paths.items()}
    return found


def read_levels(folders: Collection[Folder], pattern: str | None) -> Levels:
    """Read the folders that hold photos. Unless told or shown otherwise, attributes come first."""
    stated = Pattern.parse(pattern) if pattern else None
    if stated and not stated.is_only_an_order:
        found = _stated(folders, stated)
    else:
        found = _inferred(folders, stated)
    halves = zip(*found.pairs.values(), strict=True)
    # A word such as `healthy` can only be an attribute.
    sound = [any(_SOUND.fullmatch(to_words(name)) for name in set(half)) for half in halves]
    if stated.object_first if stated else sound == [False, True]:
        found.pairs = {folder: (second, first) for folder, (first, second) in found.pairs.items()}
        found.pattern, found.rival = swapped(found.pattern), swapped(found.rival)
    return found


def swapped(pattern: str) -> str:
    """Return a pattern with the labels the other way round."""
    other = {"attribute": "object", "object": "attribute"}
    return re.sub("attribute|object", lambda match: other[match[0]], pattern)
