"""Finding image files, in folders and from the paths that tables give."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path

from pairsight.core.console import say
from pairsight.core.errors import InputError
from pairsight.data.cells import quoted_items
from pairsight.data.companions import mask_folders
from pairsight.data.endings import IMAGE_SUFFIXES as IMAGE_SUFFIXES
from pairsight.data.endings import WEB_ADDRESS, FileIndex, folded, plain_path

MAX_FILES_SEARCHED = 5_000_000
_SYSTEM_FILES = ("thumbs.db", "desktop.ini", "__macosx", "@eadir", "icon\r")
_LIST_MARK = re.compile(r"[,;|\s\[]")
_SUFFIX = "|".join(re.escape(suffix) for suffix in sorted(IMAGE_SUFFIXES))
# A comma or a space may belong to a name, so it divides only where one has ended or begins.
_AFTER_A_PHOTO = re.compile(rf"(?i)((?:{_SUFFIX})(?:\?[^\s,;|]*)?)[\s,;|]+|[\s,;|]+(?=https?://)")


def is_image_name(name: str) -> bool:
    """Whether a name ends as an image's does, in any case."""
    return os.path.splitext(name)[1].lower() in IMAGE_SUFFIXES


def is_stray(name: str) -> bool:
    """Whether a system left this behind, as with `.DS_Store` and `._photo.jpg`."""
    return name.startswith((".", "~$")) or name.lower() in _SYSTEM_FILES


def walk_files(folder: str, above: tuple[str, ...] = (), strict: bool = True) -> Iterator[str]:
    """Yield every file under a folder in sorted order, leaving out strays and loops of links.

    With `strict`, a folder that cannot be listed is an error.
    """
    real = os.path.realpath(folder)
    if real in above:
        return
    try:
        with os.scandir(folder) as listing:
            entries = sorted((entry.name, entry.is_dir()) for entry in listing)
    except OSError as error:
        if not strict:
            return
        raise InputError(
            f"{folder}: cannot be listed ({error.strerror}). Check its permissions."
        ) from error
    for name, is_folder in entries:
        if is_stray(name):
            continue
        path = os.path.join(folder, name)
        yield from walk_files(path, (*above, real), strict) if is_folder else [path]


def dead_link(path: str | os.PathLike[str]) -> str | None:
    """If a path is missing because it is a dead link or lies behind one, say so."""
    place = os.fspath(path).replace("\0", "")
    while not os.path.lexists(place) and place != (parent := os.path.dirname(place)):
        place = parent
    if not os.path.islink(place) or os.path.exists(place):
        return None
    subject = "is" if place == os.fspath(path) else f"{place} is"
    return (
        f"{subject} a link to {os.readlink(place)}, which is not there. "
        "Connect its drive, or correct or delete the link."
    )


class AmbiguousImageError(ValueError):
    """A table's cell could mean several files, or a file could be meant by several cells."""


Located = str | AmbiguousImageError


def match_cells(
    cells: Iterable[str],
    candidates: Callable[[str], list[str]],
    taken: dict[str, str],
) -> dict[str, Located]:
    """Give each cell its one candidate, unless another path claims it or `taken` has it.

    `taken` maps files to the cells that name them outright. A cell without a file is left out.
    """
    located: dict[str, Located] = {}
    claims: dict[str, str] = {}
    rivals: dict[str, list[str]] = {}
    for cell in cells:
        found = candidates(cell)
        if len(found) > 1:
            located[cell] = AmbiguousImageError(
                f"{cell!r} could be {' or '.join(found[:3])}. Give more of its path, or pass "
                "--images with the folder that is meant."
            )
        elif found:
            located[cell] = file = found[0]
            first = taken.get(file) or claims.setdefault(file, cell)
            if first is not cell and plain_path(first) != plain_path(cell):
                rivals.setdefault(file, [first, cell])
    for cell, match in located.items() if rivals else ():
        if isinstance(match, str) and match in rivals:
            other = next(name for name in rivals[match] if name != cell)
            located[cell] = AmbiguousImageError(
                f"{cell!r} and {other!r} are different paths, but only {match} ends like them. "
                "Add the photo that is missing, or give both rows the same path."
            )
    return located


class ImageLocator:
    """Resolves a table's cells: as they are written, or else by how they end."""

    def __init__(self, root: Path, by_name: bool = False) -> None:
        """With `by_name`, a path from another machine is also tried by its file name alone."""
        self.root, self._by_name = os.path.abspath(root), by_name
        self._listings: dict[str, dict[str, list[str]]] = {}
        self.notes: list[str] = []

    def photos_in(self, cell: str) -> list[str]:
        """Divide a cell that lists several photos."""
        if not _LIST_MARK.search(cell):
            return [cell]
        parts = quoted_items(cell)
        if parts is None:
            text = _AFTER_A_PHOTO.sub(lambda match: f"{match[1] or ''}\n", cell.strip())
            is_one = "\n" not in text and (is_image_name(text) or "?" in text)
            parts = [text] if is_one else re.split("\n" if "\n" in text else r"[;|]|, ", text)
        parts = [part.strip() for part in parts if part.strip()]
        return [cell] if parts in ([], [cell]) or self._as_written(cell) else parts

    def locate(self, cell: str) -> str:
        """Return the file's absolute path or, if there is none, the place where it should be."""
        if isinstance(located := self.locate_all([cell])[cell], AmbiguousImageError):
            raise located
        return located

    def locate_all(
        self, cells: Iterable[str], prefer: Callable[[str], bool] | None = None
    ) -> dict[str, Located]:
        """Like `locate`, but no two paths get one file. `prefer` chooses among relative paths."""
        located: dict[str, Located] = {}
        taken, lost = {}, []
        for cell in dict.fromkeys(cells):
            if len(found := self._as_written(cell)) > 1:
                located[cell] = AmbiguousImageError(
                    f"{cell!r} could be {' or '.join(found[:3])}. Give the whole file name."
                )
            elif found:
                located[cell], taken[found[0]] = found[0], cell
            else:
                lost.append(cell)
        matched = match_cells(lost, lambda cell: self._by_ending(cell, prefer), taken)
        if moved := [cell for cell, file in matched.items() if isinstance(file, str)]:
            self.notes.append(
                f"{len(moved):,} images are not where the table says, and are matched by how their "
                f"paths end: {moved[0]!r} is {matched[moved[0]]}."
            )
        return located | {cell: matched.get(cell) or self._expected(cell) for cell in lost}

    def _expected(self, cell: str) -> str:
        text = os.path.expanduser(cell.strip().strip('"').replace("\\", "/").replace("\0", ""))
        return text if WEB_ADDRESS.match(text) else os.path.normpath(os.path.join(self.root, text))

    def _as_written(self, cell: str) -> list[str]:
        """Allow only for backslashes, case and a missing extension."""
        literal = os.path.join(self.root, cell)
        if os.path.isfile(literal):
            return [os.path.normpath(literal)]
        if not cell.strip() or WEB_ADDRESS.match(expected := self._expected(cell)):
            return []
        found = self._search(expected, is_file=True)
        if not found and re.fullmatch(r"\d+\.0", cell.strip()):  # An id saved as a decimal.
            found = self._search(expected.removesuffix(".0"), is_file=True)
        return found

    def _by_ending(self, cell: str, prefer: Callable[[str], bool] | None) -> list[str]:
        if not cell.strip() or dead_link(self._expected(cell)):
            return []
        found = self._index.candidates(plain_path(cell))
        if len(found) > 1 and prefer:
            found = list(filter(prefer, found)) or found
        if not found and self._by_name and re.match(r'\s*"?([/\\~]|[A-Za-z]:[/\\])', cell):
            name = os.path.basename(self._expected(cell))
            return self._search(os.path.join(self.root, name), is_file=True)
        return [os.path.join(self.root, *file.split("/")) for file in found[:3]]

    @cached_property
    def _index(self) -> FileIndex:
        names: dict[tuple[str, ...], list[str]] = defaultdict(list)
        start = len(os.path.join(self.root, ""))
        for count, path in enumerate(walk_files(self.root, strict=False)):
            if count == MAX_FILES_SEARCHED:
                raise InputError(
                    f"{self.root}: holds over {MAX_FILES_SEARCHED:,} files, too many to search "
                    "for the images that are not in place. Pass --images with the photos' folder."
                )
            if is_image_name(path):
                *folder, name = path[start:].split(os.sep)
                names[tuple(folder)].append(name)
        masks = mask_folders(names)
        return FileIndex(
            "/".join((*folder, name))
            for folder in names
            if folder not in masks
            for name in names[folder]
        )

    def _search(self, path: str, is_file: bool) -> list[str]:
        exists = os.path.isfile if is_file else os.path.isdir
        folder, name = os.path.split(path)
        if exists(path) or folder == path:
            return [path]
        return [
            match
            for parent in self._search(folder, is_file=False)
            for entry in self._listing(parent).get(folded(name), [])
            if exists(match := os.path.join(parent, entry))
        ]

    def _listing(self, folder: str) -> dict[str, list[str]]:
        if folder not in self._listings:
            listing = self._listings[folder] = defaultdict(list)
            for name in sorted(os.listdir(folder)) if os.access(folder, os.R_OK) else []:
                listing[folded(name)].append(name)
                if is_image_name(name):
                    listing[folded(os.path.splitext(name)[0])].append(name)
        return self._listings[folder]


def image_paths(path: str | os.PathLike[str]) -> Iterator[str]:
    """Yield a file as it is, or every image under a folder."""
    name = os.path.expanduser(path)
    if not os.path.isdir(name):
        yield name
        return
    other, images = None, 0
    for file in walk_files(name):
        if is_image_name(file):
            images += 1
            yield file
        elif cause := dead_link(file):
            say(f"{file}: {cause}")
        else:
            other = other or file
    if not images:
        raise InputError(f"{name}: holds no images. Give a folder of photos.")
    if other:
        say(f"Passing over files that are not images, such as {other}.")
