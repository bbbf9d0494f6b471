"""Ranking photos by labels, by free text or by an example photo."""

import heapq
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import torch
from torch import Tensor

from pairsight.core.batch import ImageFeatures
from pairsight.core.console import progress, say
from pairsight.core.errors import InputError, nearest_names
from pairsight.core.photos import Photo
from pairsight.core.vocabulary import Vocabulary, to_words
from pairsight.data.name_lists import readings
from pairsight.features.photo_stream import PhotoStream, Unreadable
from pairsight.model.field_queries import FieldQuery, UnknownWordError, require_some_words
from pairsight.model.likeness_queries import (
    Scorer,
    example_query,
    names_a_photo,
    reads_text,
    text_query,
)
from pairsight.model.predictor import Predictor
from pairsight.model.stored_run import StoredRun
from pairsight.scoring.candidates import KINDS

Measure = Literal["probability", "similarity"]


@dataclass(frozen=True)
class Match:
    """A photo, and the probability that it shows the labels that were asked for."""

    image: str
    probability: float | None
    similarity: float | None = None
    """In its place, the cosine with a free text or an example photo."""


@dataclass(frozen=True)
class SearchResult:
    """The best matches, best first, and a message for each photo that could not be read."""

    matches: list[Match]
    errors: list[str]
    measure: Measure = "probability"


def parse_query(query: str, vocabulary: Vocabulary) -> dict[str, int]:
    """Return the attribute, the object or both that a query names."""
    text = " ".join(query.split())
    kind, colon, name = text.partition(":")
    if colon and kind in KINDS:
        return {kind: vocabulary.index(kind, name.strip())}
    meanings = [{k: found} for k in KINDS if (found := vocabulary.find(k, text)) is not None]
    meanings = meanings or [dict(zip(KINDS, p, strict=True)) for p in readings(text, vocabulary)]
    if len(meanings) == 1:
        return meanings[0]
    if meanings:
        raise InputError(
            f"{query!r} has several meanings. Write 'attribute, object' with a comma, "
            "or 'attribute:NAME', or 'object:NAME'."
        )
    names = [to_words(name) for name in vocabulary.attributes + vocabulary.objects]
    known = {word for name in names for word in name.split()}
    words = to_words(text).split()
    hints = [
        f"for {word!r}: {', '.join(nearest_names(word, names))}"
        for word in [w for w in words if w not in known]
        or [w for w in words if w not in names]
        or words
    ]
    raise UnknownWordError(
        f"{query!r} is not an attribute, an object or a pair that the model knows. "
        f"Nearest known, {'; '.join(hints[:4]) or ', '.join(names[:3])}."
    )


def _pair_query(run: StoredRun, predictor: Predictor, query: str) -> Scorer:
    concepts = parse_query(query, run.vocabulary)
    wanted = torch.ones(len(predictor.bank.pairs), dtype=torch.bool)
    for kind, index in concepts.items():
        wanted &= torch.from_numpy(predictor.bank.pairs[:, KINDS.index(kind)] == index)
    predictor.allowed = predictor.allowed | (wanted.numpy() & (len(concepts) == 2))

    def log_odds(features: ImageFeatures) -> Tensor:
        blocks = predictor.probabilities(predictor.bank.embed([features]))
        joint = torch.cat([block.cpu().double() for _, block in blocks])
        return joint[:, wanted].sum(1).log() - joint[:, ~wanted].sum(1).log()

    return log_odds


def _scorer(run: StoredRun, query: Photo) -> tuple[Scorer, Measure]:
    """Labels are scored by log-odds, which still rank where probabilities have rounded to 1."""
    if not isinstance(query, str):
        return example_query(run, query), "similarity"
    predictor = run.predictor_for()
    try:
        if run.layout.is_one_pair:
            return _pair_query(run, predictor, query), "probability"
        return partial(FieldQuery.parse(run, query).log_odds, predictor), "probability"
    except InputError as error:
        if names_a_photo(query):
            return example_query(run, query), "similarity"
        if not isinstance(error, UnknownWordError):
            raise
    require_some_words(query)
    if reads_text(run):
        say(f"{query!r} is not made of the model's labels, so its text tower reads it.")
        return text_query(run, " ".join(query.split())), "similarity"
    return partial(FieldQuery.of_known_words(run, query).log_odds, predictor), "probability"


def search(run: StoredRun, query: Photo, paths: Iterable[str], top_k: int) -> SearchResult:
    """Rank photos by how well they match the query. Their features are cached."""
    if top_k < 1:
        raise InputError("top_k must be 1 or more.")
    (score, measure), errors = _scorer(run, query), []
    stream = PhotoStream(run.deployed.tower, run.workers)

    def scored() -> Iterable[tuple[float, str]]:
        with progress("Searching", None) as advance:
            for name, value in stream.map(lambda features: score(features).tolist(), paths):
                if isinstance(value, Unreadable):
                    errors.append(f"{name}: {value.cause}")
                else:
                    yield value, name
                advance(1)

    matches = [
        Match(path, None, value)
        if measure == "similarity"
        else Match(path, float(torch.tensor(value).sigmoid()))
        for value, path in heapq.nlargest(top_k, scored())
    ]
    return SearchResult(matches, errors, measure)
