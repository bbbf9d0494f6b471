"""The photos that a command's PATH arguments name."""

from collections.abc import Iterator
from pathlib import Path

from pairsight.cli import data_options


def readable_paths(
    paths: list[Path], given: data_options.Given, errors: list[str]
) -> Iterator[str]:
    """Yield each photo's path, and add a message to `errors` for each row that names none."""
    from pairsight.data.dataset import DataSettings
    from pairsight.data.photo_lists import PhotoList

    for photo in PhotoList(paths, DataSettings(**given)):
        if photo.error is None:
            yield photo.path
        else:
            errors.append(f"{photo.name}: {photo.error}")
