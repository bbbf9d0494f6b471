"""Turning the loose arguments of `Model.predict` into photos and candidates."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from PIL import Image

from pairsight.core.errors import InputError
from pairsight.core.photos import Photo
from pairsight.core.vocabulary import Indices, NamedPair, Vocabulary
from pairsight.data.dataset import DataSettings
from pairsight.data.image_files import image_paths
from pairsight.data.name_lists import read_pairs

PathLike = str | os.PathLike[str]
Pairs = PathLike | Iterable[NamedPair]


def each_photo(images: Photo | Iterable[Photo]) -> Iterator[Photo]:
    """Yield one photo or several, with each folder's in its place."""
    single = isinstance(images, str | os.PathLike | bytes | Image.Image)
    for image in [images] if single else images:  # type: ignore[union-attr]
        yield from image_paths(image) if isinstance(image, str | os.PathLike) else [image]  # type: ignore[misc]


def allowed_pairs(
    vocabulary: Vocabulary, pairs: Pairs | None, settings: DataSettings | None = None
) -> Indices | None:
    """Return the pairs of a list or a file. None allows them all."""
    if pairs is None:
        return None
    if isinstance(pairs, str | os.PathLike):
        return read_pairs(Path(pairs), vocabulary, settings)
    allowed = vocabulary.union(vocabulary.encode(pairs))
    if not len(allowed):
        raise InputError("The list of allowed pairs is empty. Name at least one.")
    return allowed


def known_concept(
    vocabulary: Vocabulary, attribute: str | None, object: str | None
) -> tuple[str, int] | None:
    """Return the kind and the number of the concept that every image is known to show."""
    if attribute is not None and object is not None:
        raise InputError("With both the attribute and the object fixed, nothing is left to name.")
    for kind, name in (("attribute", attribute), ("object", object)):
        if name is not None:
            return kind, vocabulary.index(kind, name)
    return None
