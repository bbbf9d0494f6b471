"""Vectors for names, from word2vec, fastText or GloVe files, or from a text model."""

import gzip
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pairsight.backbones.settings import TextSettings
from pairsight.backbones.text_tower import TextTower
from pairsight.backbones.weights import find_weights
from pairsight.core.errors import InputError, first_line, import_extra
from pairsight.core.vocabulary import to_words

_FASTTEXT_MAGIC = (793712314).to_bytes(4, "little")
_FILE_SUFFIXES = (".txt", ".vec", ".bin", ".gz", ".zip")
_NUMBER = re.compile(rb"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_FUNCTION_WORDS = {"a", "and", "of", "to"}  # word2vec has no vectors for these.


def _spellings(phrase: str) -> list[str]:
    # word2vec's vocabulary keeps case, and joins the words of a phrase with underscores.
    joined = phrase.replace(" ", "_")
    return [joined, joined.capitalize(), joined.title(), joined.upper()]


def _parts(phrase: str) -> list[str]:
    return [part for part in re.split(r"[\s/-]+", phrase) if part]


def _archive_of(path: Path) -> Path | None:
    """Return the zip file that a path names, or leads into."""
    return next((p for p in (path, *path.parents) if p.suffix == ".zip" and p.is_file()), None)


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    if (archive := _archive_of(path)) is None:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            yield file
        return
    with zipfile.ZipFile(archive) as zipped:
        names = [n for n in zipped.namelist() if n.endswith((".txt", ".vec")) and "/._" not in n]
        meant = [name for name in names if path in (archive, archive / name)]
        if not names or ".bin" in path.suffixes:
            raise InputError(f"{archive}: only text vectors are read from a zip file. Unpack it.")
        if len(meant) != 1:
            raise InputError(
                f"{archive}: holds {', '.join(names[:10])}. Name one, as in {archive / names[-1]}."
            )
        with zipped.open(meant[0]) as member:
            yield member


def _numbers_at_the_end(line: bytes) -> int:
    fields = line.split()[:0:-1]
    return next((i for i, field in enumerate(fields) if not _NUMBER.fullmatch(field)), len(fields))


def _read_text_vectors(path: Path, wanted: set[str]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    encoded = {word.encode() for word in wanted}
    starts = encoded | {word.split(b"_")[0] for word in encoded}
    with _open(path) as file:
        top = [line.removeprefix(b"\xef\xbb\xbf") for line in islice(file, 20)]
        # A first line of two numbers is a header, not a word.
        width = min((n for n in map(_numbers_at_the_end, top) if n > 1), default=0)
        if not width:
            raise ValueError("its lines are not words followed by numbers")
        for line in chain(top, file):
            if (line.split(None, 1) or [b""])[0] not in starts or len(fields := line.split()) < 3:
                continue
            if len(fields) <= width:
                raise ValueError("its vectors differ in length")
            # A token may have spaces in it, so the numbers are counted from the end.
            if (word := b"_".join(fields[:-width])) in encoded:
                found.setdefault(word.decode(), np.array(fields[-width:], dtype=np.float32))
    return found


def _read_file(path: Path, wanted: set[str]) -> Mapping[str, Any]:
    try:
        if ".bin" not in path.suffixes or _archive_of(path):
            return _read_text_vectors(path, wanted)
        models = import_extra("gensim.models", "words")
        with _open(path) as file:
            is_fasttext = file.read(4) == _FASTTEXT_MAGIC
        if is_fasttext:
            return models.fasttext.load_facebook_vectors(str(path))
        return models.KeyedVectors.load_word2vec_format(str(path), binary=True)
    except InputError:
        raise
    except Exception as error:  # gensim and the zip, gzip and zlib modules each have their types.
        raise InputError(
            f"{path}: cannot be read as word vectors ({first_line(error)}). "
            "Give a word2vec, fastText or GloVe file as it was published."
        ) from error


def _from_file(path: Path, phrases: Sequence[str]) -> Tensor:
    pieces = {piece for phrase in phrases for piece in (phrase, *_parts(phrase))}
    table = _read_file(path, {spelling for piece in pieces for spelling in _spellings(piece)})
    # fastText makes up a vector for anything, so a whole phrase must be in its real vocabulary.
    listed = getattr(table, "key_to_index", table)

    def look_up(piece: str, among: Any) -> Any:
        return next((table[s] for s in _spellings(piece) if s in among), None)

    vectors = []
    for phrase in phrases:
        whole = look_up(phrase, listed)
        found = {p: look_up(p, table) for p in _parts(phrase)} if whole is None else {phrase: whole}
        known = [vector for vector in found.values() if vector is not None]
        unknown = {part for part, vector in found.items() if vector is None}
        if not known or unknown - _FUNCTION_WORDS:
            raise InputError(
                f"{path}: has no vector for {phrase!r} or for one of its words. Give the label "
                "other words under [text.aliases] in a recipe, or use a text model."
            )
        vectors.append(np.mean(known, axis=0))
    return torch.from_numpy(np.stack(vectors)).float()


def all_phrases_for(names: Sequence[str], settings: TextSettings) -> list[list[str]]:
    """Return every phrase that stands for each label."""
    aliases = (settings.aliases.get(name, name) for name in names)
    return [list(map(to_words, [own] if isinstance(own, str) else own)) for own in aliases]


def phrases_for(names: Sequence[str], settings: TextSettings) -> list[str]:
    """Return the words that stand for each label."""
    return [phrases[0] for phrases in all_phrases_for(names, settings)]


@torch.no_grad()
def word_vectors(sources: Sequence[str], phrases: Sequence[str]) -> Tensor:
    """Return one row per phrase: the vectors of all the sources, side by side."""
    blocks = []
    for source in sources:
        path = Path(source).expanduser()
        if path.is_file() or _archive_of(path):
            blocks.append(_from_file(path, phrases))
        elif path.suffix in _FILE_SUFFIXES:
            raise InputError(f"{source}: no such word vector file. Correct text.words.")
        else:
            blocks.append(TextTower(find_weights(source), TextSettings()).encode_texts(phrases))
    return torch.cat(blocks, 1)


def to_width(vectors: Tensor, width: int) -> Tensor:
    """Rotate vectors into `width` dimensions. With no more than `width` rows, nothing is lost."""
    if vectors.shape[1] == width:
        return vectors
    left, strengths, _ = torch.linalg.svd(vectors.double(), full_matrices=False)
    coordinates = (left * strengths)[:, :width]
    coordinates = coordinates * coordinates.sum(0).sign()
    # A random basis spreads the variance over all dimensions, as in the original vectors.
    noise = torch.randn(width, width, generator=torch.Generator().manual_seed(0))
    return coordinates.float() @ torch.linalg.qr(noise).Q[: coordinates.shape[1]]
