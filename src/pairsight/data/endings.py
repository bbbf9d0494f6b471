"""Matching paths that lead nowhere to the files at hand, by how they end. Only names are used."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import takewhile
from urllib.parse import unquote

IMAGE_SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .png .webp .heic .heif .avif .tif .tiff .bmp .gif .ppm .pgm".split()  # noqa: SIM905
)
WEB_ADDRESS = re.compile(r"(?i)(https?|ftp|s3|gs)://")
# A hash, a time stamp or a UUID, which a server puts first to keep uploads apart.
_UPLOAD_PREFIX = re.compile(
    r"(?:[0-9a-f]{8,}|(?=[a-z]*\d)[0-9a-z]{6,})(?:(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})?[-_]"
)
_Key = Callable[[str], str]


def folded(name: str) -> str:
    """Return what two spellings of a file's name have in common."""
    return unicodedata.normalize("NFC", name).casefold()


def stem(name: str) -> str:
    """Return a name without the extension of an image, if it has one."""
    before, dot, suffix = name.rpartition(".")
    return before if before and dot + suffix.lower() in IMAGE_SUFFIXES else name


def without_shared_start(paths: Collection[str]) -> dict[str, list[str]]:
    """Return the names in each path, after the folders that all of them lie in."""
    parts = {path: re.split(r"[/\\]", path) for path in paths}
    # What the first and the last in sorted order share, all share.
    first, last = min(parts.values(), default=[]), max(parts.values(), default=[])
    same = takewhile(lambda pair: pair[0] == pair[1], zip(first[:-1], last[:-1], strict=False))
    shared = len(list(same))
    return {path: names[shared:] for path, names in parts.items()}


def plain_path(cell: str) -> str:
    """Reduce a path or a web address to the names in it.

    >>> plain_path("https://shop.example/My%20Hat.JPG?v=2"), plain_path("/files/?d=hats/1.jpg")
    ('shop.example/my hat.jpg', 'hats/1.jpg')
    """
    text = cell.strip().strip('"').replace("\\", "/")
    if "?" in text or WEB_ADDRESS.match(text):
        path, _, query = text.partition("#")[0].partition("?")
        values = (unquote(pair.partition("=")[2]) for pair in query.split("&"))
        named = [value for value in values if stem(value) != value]
        text = path if stem(path) != path or not named else named[0]
    parts = folded(unquote(text).replace("\\", "/")).split("/")
    return "/".join(part for part in parts if part not in ("", ".") and not part.endswith(":"))


def _loose(name: str) -> str:
    """Leave out what conversions, uploads and spreadsheets change."""
    text = stem(stem(folded(unquote(name)))).replace(" ", "_").replace("+", "_")
    digits = text.removesuffix(".0")
    return digits.lstrip("0") or "0" if digits.isdecimal() else text


def _without_prefix(name: str) -> str:
    prefix = _UPLOAD_PREFIX.match(name)
    return _loose(name[prefix.end() :]) if prefix else ""


# How to compare a cell's name with a file's, strictest first. Only one of them may lose a prefix.
_COMPARISONS: tuple[tuple[_Key, _Key], ...] = (
    (str, str),
    (stem, stem),
    (_loose, _loose),
    (_without_prefix, _loose),
    (_loose, _without_prefix),
)


def _endings(folder: str) -> Iterator[str]:
    while folder:
        yield folder
        folder = folder.partition("/")[2]
    yield ""


class FileIndex:
    """Finds files by the end of a path, in a time that does not grow with their number."""

    def __init__(self, files: Iterable[str]) -> None:
        """Take relative paths with forward slashes."""
        self._files: dict[str, list[str]] = defaultdict(list)
        for file in files:
            self._files[file.rpartition("/")[0]].append(file)
        self._folders: dict[str, list[str]] = defaultdict(list)
        for folder in self._files:
            for ending in _endings(folded(folder)):
                self._folders[ending].append(folder)
        self._names: dict[tuple[str, _Key], dict[str, list[str]]] = {}

    def _named(self, ending: str, key: _Key) -> dict[str, list[str]]:
        """Index the files whose folder has this ending. Those right in that folder hide others."""
        if (ending, key) not in self._names:
            within: dict[str, list[str]] = defaultdict(list)
            deeper: dict[str, list[str]] = defaultdict(list)
            for folder in self._folders.get(ending, ()):
                names = within if folded(folder) == ending else deeper
                for file in self._files[folder]:
                    names[key(folded(file.rpartition("/")[2]))].append(file)
            self._names[ending, key] = {**deeper, **within}
        return self._names[ending, key]

    def candidates(self, path: str) -> list[str]:
        """Return the files that a `plain_path` could mean.

        Where its folder is at hand, a file of the same name in another folder is another photo.
        """
        folder, _, name = path.rpartition("/")
        ending = next((ending for ending in _endings(folder) if ending in self._folders), "")
        for of_cell, of_file in _COMPARISONS:
            if (key := of_cell(name)) and (found := self._named(ending, of_file).get(key)):
                return found
        return []
