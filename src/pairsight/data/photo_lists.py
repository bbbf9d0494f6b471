"""The photos to predict on: files, folders, and tables whose other columns are carried along."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pairsight.core.console import say
from pairsight.core.errors import InputError
from pairsight.data.columns import find_columns, header_score
from pairsight.data.dataset import DataSettings
from pairsight.data.image_files import ImageLocator, image_paths
from pairsight.data.tables import TABLE_SUFFIXES, Table, from_inert, read_table


@dataclass(frozen=True)
class ListedPhoto:
    """A photo's path, its name as the user gave it, and the rest of its table row."""

    path: str
    name: str
    columns: dict[str, str] = field(default_factory=dict)
    error: str | None = None


class PhotoList:
    """A stream of photos. Tables are opened at once, so that their columns are known."""

    def __init__(self, places: Sequence[Path], settings: DataSettings) -> None:
        self.columns: list[str] = []
        self.image_column = 0, "image"
        """The place and the name of the last table's column of photos."""
        self._streams = [self._open(place, settings) for place in places]

    def _open(self, place: Path, settings: DataSettings) -> Iterator[ListedPhoto]:
        if place.suffix.lower() not in TABLE_SUFFIXES or os.path.isdir(place):
            return self._files(place)
        chosen = {"image": settings.image_column}
        table = read_table(place, header_score(chosen), settings.encoding)
        image = find_columns(table, chosen)["image"]
        self.image_column = image, table.header[image]
        for note in table.notes:
            say(note)
        names: dict[int, str] = {}
        for position, name in enumerate(table.header):
            if position != image:
                distinct = name and name not in names.values()
                names[position] = name if distinct else f"{name} (column {position + 1})".strip()
        self.columns += [name for name in names.values() if name not in self.columns]
        locator = ImageLocator(Path(settings.images or place.parent), bool(settings.images))
        return self._rows(table, image, names, locator)

    @staticmethod
    def _files(place: Path) -> Iterator[ListedPhoto]:
        try:
            yield from (ListedPhoto(path, path) for path in image_paths(place))
        except InputError as error:
            # The other places are still worth predicting.
            yield ListedPhoto("", str(place), error=str(error).removeprefix(f"{place}: "))

    @staticmethod
    def _rows(
        table: Table, image: int, names: dict[int, str], locator: ImageLocator
    ) -> Iterator[ListedPhoto]:
        rows = [(n, row, locator.photos_in(from_inert(row[image]))) for n, row in table.rows]
        located = locator.locate_all(photo for _, _, photos in rows for photo in photos)
        for note in locator.notes:
            say(note)
        for number, row, photos in rows:
            columns = {name: row[i] for i, name in names.items()}
            for cell in photos:
                path = located[cell]
                error = None if isinstance(path, str) else f"row {number}: {path}"
                if not cell.strip():
                    error = f"row {number} of {table.name} names no image. Fill it in or delete it."
                elif any(extra.strip() for extra in row[len(table.header) :]):
                    error = (
                        f"row {number} has more cells than the header. Quote cells with separators."
                    )
                yield ListedPhoto("" if error else str(path), cell.strip(), columns, error)

    def __iter__(self) -> Iterator[ListedPhoto]:
        for stream in self._streams:
            yield from stream
