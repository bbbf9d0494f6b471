"""Ranking photos by a pair, an attribute or an object."""

import heapq
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from pairsight.core.batch import ImageFeatures
from pairsight.core.errors import InputError, nearest_names
from pairsight.core.parallel import chunks
from pairsight.core.vocabulary import Vocabulary, to_words
from pairsight.data.dataset import Dataset, Record
from pairsight.data.name_lists import readings
from pairsight.features.images import ImageSet
from pairsight.features.verified_data import verify_once
from pairsight.model.field_queries import FieldQuery
from pairsight.model.predictor import Predictor
from pairsight.model.stored_run import StoredRun
from pairsight.scoring.candidates import KINDS

_PHOTOS_PER_ROUND = 20_000
Scorer = Callable[[ImageFeatures], Tensor]
"""Gives log-odds, which still tell photos apart where their probabilities have rounded to 1."""


@dataclass(frozen=True)
class Match:
    """A photo, and the probability that it shows what was asked for."""

    image: str
    probability: float


@dataclass(frozen=True)
class SearchResult:
    """The best matches, best first, and a message for each photo that could not be read."""

    matches: list[Match]
    errors: list[str]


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
    raise InputError(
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


def search(run: StoredRun, query: str, paths: Iterable[str], top_k: int) -> SearchResult:
    """Rank photos by the calibrated probability of the query. Their features are cached."""
    if top_k < 1:
        raise InputError("top_k must be 1 or more.")
    predictor = run.predictor_for()
    if run.layout.is_one_pair:
        log_odds = _pair_query(run, predictor, query)
    else:
        log_odds = partial(FieldQuery.parse(run, query).log_odds, predictor)
    best: list[tuple[float, str]] = []
    errors: list[str] = []
    for round_ in chunks(paths, _PHOTOS_PER_ROUND):
        data, _ = verify_once(Dataset("", [Record(path, "", "") for path in round_]))
        errors += [problem.message for problem in data.problems]
        images = ImageSet(data.records, predictor.network.tower, run.workers)
        odds = (value for batch in images.features() for value in log_odds(batch).tolist())
        best = heapq.nlargest(
            top_k, [*best, *zip(odds, (r.path for r in data.records), strict=True)]
        )
    matches = [Match(path, float(torch.tensor(odds).sigmoid())) for odds, path in best]
    return SearchResult(matches, errors)
