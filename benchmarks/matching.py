"""How the time to match a table's cells to files grows with their number."""

import time
from collections.abc import Iterator

from benchmarks.measuring import Inputs, against
from pairsight.data.endings import FileIndex, plain_path
from pairsight.data.image_files import match_cells


def _names(count: int) -> tuple[list[str], list[str]]:
    """Return files, and a cell for each. Half of the files share their name with many others."""
    files, cells = [], []
    for number in range(count):
        folder, view = f"photos/item{number // 100}", f"view {number % 100}"
        file, cell = [
            (f"{folder}/{view}.jpg", f"C:/Users/ana/{folder}/{view}.jpg".replace("/", "\\")),
            (f"{folder}/{view}.jpg", f"https://shop.example/{folder}/view%20{view[5:]}.png?v=3"),
            (f"{folder}/p{number}.jpg", f"/data/upload/1/{number:08x}-p{number}.jpg"),
            (f"{folder}/{number:08}.jpg", str(number)),
        ][number % 4]
        files.append(file)
        cells.append(cell)
    return files, cells


def _processor_seconds(count: int) -> float:
    files, cells = _names(count)
    start = time.process_time()
    index = FileIndex(files)
    matched = match_cells(cells, lambda cell: index.candidates(plain_path(cell)), {})
    seconds = time.process_time() - start
    if list(matched.values()) != files:
        raise SystemExit("Some cells were not matched to their files.")
    return seconds


def growth(_inputs: Inputs) -> Iterator[str]:
    """Compare 100,000 rows and files with 1,000,000. The names are in memory: no disk is read."""
    small, large = _processor_seconds(100_000), _processor_seconds(1_000_000)
    yield f"{small:.1f} s to {large:.1f} s of CPU, growth {against(large / small, most=12)}"
