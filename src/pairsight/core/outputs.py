"""The one guard on the paths that users name as outputs."""

import os
import re
import zipfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from pairsight.core.errors import InputError

PathLike = str | os.PathLike[str]
_HEAD_BYTES = 1 << 16


@dataclass(frozen=True)
class Output:
    """A kind of file that pairsight writes, told by its content because a name proves nothing."""

    name: str
    option: str
    recognises: Callable[[Path], bool]


def starts_like(pattern: bytes) -> Callable[[Path], bool]:
    """Return a test of whether a file's start matches a regular expression."""

    def test(path: Path) -> bool:
        with path.open("rb") as file:
            return re.match(pattern, file.read(_HEAD_BYTES), re.DOTALL) is not None

    return test


def _holds_scores(path: Path) -> bool:
    arrays = ("scores", "labels", "seen", "candidates", "pairs")
    try:
        with zipfile.ZipFile(path) as archive:
            # Release 0.1 saved no names of images.
            return set(archive.namelist()) - {"images.npy"} == {f"{name}.npy" for name in arrays}
    except zipfile.BadZipFile:
        return False


SCORES = Output("file of scores", "--save-scores", _holds_scores)
REPORT = Output("report", "--out", starts_like(rb"\s*<!doctype html>.*: pairsight report</title>"))
SPLIT = Output(
    "split",
    "--out",
    starts_like(
        rb"image,[^\r]+,object,split(,group)?\r\n[^\r]*,(train|val|test|unused)(,[^\r]*)?\r\n"
    ),
)
RESULTS = {
    suffix: Output("table of results", "--out", starts_like(pattern))
    for suffix, pattern in {
        ".md": rb"## [^\n]*\n\n\|[^\n]*\| Seeds \| Time a run \|\n",
        ".tex": rb"\\begin\{table\}\n.* & Seeds & Time a run \\\\\n",
        ".csv": rb"row,seeds,[^\r]*,failure(,[\w.]+\.seed\d+)*\r\n",
        # A sweep's plot: 1050 x 540 pixels, by Matplotlib.
        ".png": rb"\x89PNG.{8}IHDR\0\0\x04\x1a\0\0\x02\x1c.{,64}Matplotlib",
    }.items()
}


def _is_same(place: Path, other: PathLike) -> bool:
    other = os.path.realpath(os.path.expanduser(other))
    return str(place) == other or (
        os.path.exists(place) and os.path.exists(other) and place.samefile(other)
    )


def check_output(path: PathLike, kind: Output, inputs: Iterable[PathLike | None] = ()) -> None:
    """Refuse a path unless it is new, an empty file, or an earlier output of the same kind.

    None of `inputs` may be written, whatever it holds and even if it does not exist yet.
    """
    place = Path(os.path.realpath(path))
    if used := next((other for other in inputs if other and _is_same(place, other)), None):
        cause = "is" if Path(used) == Path(path) else f"is {used}, which is"
        cause += " an input or one of the run's own files"
    elif not (folder := next(filter(os.path.exists, place.parents))).is_dir():
        cause = f"cannot be written, as {folder} is not a folder"
    elif not os.path.lexists(place) and not os.path.islink(path):
        return
    elif not os.path.isfile(place):
        cause = "is a folder" if os.path.isdir(place) else "is a device, a pipe or a broken link"
    elif not place.stat().st_size or kind.recognises(place):
        return
    else:
        cause = f"exists, and is not an earlier {kind.name} from pairsight"
    raise InputError(f"{path}: {cause}. Nothing was written. Choose another {kind.option}.")
