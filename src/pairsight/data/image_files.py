"""Finding image files, in folders and from the paths that tables give."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from pairsight.core.console import say
from pairsight.core.errors import InputError

IMAGE_SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .png .webp .heic .heif .avif .tif .tiff .bmp .gif .ppm .pgm".split()  # noqa: SIM905
)
_SYSTEM_FILES = ("thumbs.db", "desktop.ini", "__macosx", "@eadir", "icon\r")


def is_image_name(name: str) -> bool:
    """Whether a name ends as an image's does, in any case."""
    return os.path.splitext(name)[1].lower() in IMAGE_SUFFIXES


def is_stray(name: str) -> bool:
    """Whether a system left this behind, as with `.DS_Store` and `._photo.jpg`."""
    return name.startswith((".", "~$")) or name.lower() in _SYSTEM_FILES


def walk_files(folder: str, above: tuple[str, ...] = ()) -> Iterator[str]:
    """Yield every file under a folder in sorted order, leaving out strays and loops of links."""
    real = os.path.realpath(folder)
    if real in above:
        return
    try:
        with os.scandir(folder) as listing:
            entries = sorted((entry.name, entry.is_dir()) for entry in listing)
    except OSError as error:
        raise InputError(
            f"{folder}: cannot be listed ({error.strerror}). Check its permissions."
        ) from error
    for name, is_folder in entries:
        if is_stray(name):
            continue
        path = os.path.join(folder, name)
        yield from walk_files(path, (*above, real)) if is_folder else [path]


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


class AmbiguousImageError(ValueError):
    """A table's cell could mean several files."""


class ImageLocator:
    """Resolves a table's cell, allowing for backslashes, case and a missing extension."""

    def __init__(self, root: Path, by_name: bool = False) -> None:
        """With `by_name`, a path from another machine is also tried by its file name alone."""
        self._root, self._by_name = os.path.abspath(root), by_name
        self._listings: dict[str, dict[str, list[str]]] = {}

    def locate(self, cell: str) -> str:
        """Return the file's absolute path or, if there is none, the place where it should be."""
        literal = os.path.join(self._root, cell)
        if os.path.isfile(literal):
            return os.path.normpath(literal)
        text = os.path.expanduser(cell.strip().strip('"').replace("\\", "/").replace("\0", ""))
        if re.match(r"(?i)(https?|ftp|s3|gs)://", text):
            return text
        expected = os.path.normpath(os.path.join(self._root, text))
        found = self._search(expected, is_file=True)
        if not found and self._by_name and re.match(r"/|[A-Za-z]:/", text):
            found = self._search(os.path.join(self._root, os.path.basename(text)), is_file=True)
        if not found and re.fullmatch(r"\d+\.0", text):  # An id that was saved as a decimal.
            found = self._search(expected.removesuffix(".0"), is_file=True)
        if len(found) > 1:
            raise AmbiguousImageError(
                f"{cell!r} could be {' or '.join(found[:3])}. Give the whole file name."
            )
        return found[0] if found else expected

    def _search(self, path: str, is_file: bool) -> list[str]:
        exists = os.path.isfile if is_file else os.path.isdir
        folder, name = os.path.split(path)
        if exists(path) or folder == path:
            return [path]
        return [
            match
            for parent in self._search(folder, is_file=False)
            for entry in self._listing(parent).get(_folded(name), [])
            if exists(match := os.path.join(parent, entry))
        ]

    def _listing(self, folder: str) -> dict[str, list[str]]:
        if folder not in self._listings:
            listing = self._listings[folder] = defaultdict(list)
            for name in sorted(os.listdir(folder)) if os.access(folder, os.R_OK) else []:
                listing[_folded(name)].append(name)
                if is_image_name(name):
                    listing[_folded(os.path.splitext(name)[0])].append(name)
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
        else:
            other = other or file
    if not images:
        raise InputError(f"{name}: holds no images. Give a folder of photos.")
    if other:
        say(f"Passing over files that are not images, such as {other}.")
