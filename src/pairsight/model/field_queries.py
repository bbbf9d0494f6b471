"""Searching a run whose photos have more than one pair, by any of its values and an object."""

import re
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pairsight.core.batch import ImageFeatures
from pairsight.core.errors import InputError, suggestion
from pairsight.core.layout import BLANK, ColumnLabels
from pairsight.data.columns import column_key
from pairsight.data.held_pairs import OBJECT
from pairsight.model.predictor import Predictor
from pairsight.model.stored_run import StoredRun

_MOST_WORDS = 40
Term = tuple[int, int]
"""A column's number, or `OBJECT`, and one of its words."""


def _meanings(run: StoredRun, phrase: str) -> list[Term]:
    found = [(k, own.find("attribute", phrase)) for k, own in enumerate(run.vocabularies)]
    found.append((OBJECT, run.vocabulary.find("object", phrase)))
    return [(column, word) for column, word in found if word is not None]


def _terms(run: StoredRun, part: str) -> list[Term]:
    """Read "column:value" or, from the left, the longest names that the words spell."""
    names = {column_key(c.name): k for k, c in enumerate(run.layout.columns)}
    names = {"object": OBJECT, column_key(run.layout.object): OBJECT, "attribute": 0} | names
    label, colon, name = part.partition(":")
    if colon and (column := names.get(column_key(label))) is not None:
        kind = "object" if column == OBJECT else "attribute"
        return [(column, run.vocabularies[max(column, 0)].index(kind, name.strip()))]
    words, terms = part.split(), []
    while words:
        phrases = (" ".join(words[:size]) for size in range(len(words), 0, -1))
        if (phrase := next((p for p in phrases if _meanings(run, p)), None)) is None:
            known = {name for own in run.vocabularies for name in own.attributes + own.objects}
            raise InputError(f"The model knows no {words[0]!r}. {suggestion(words[0], known)}")
        first, *others = _meanings(run, phrase)
        if others:
            example = f"{run.layout.columns[first[0]].name}:{phrase}"
            raise InputError(f"{phrase!r} has several meanings. Write it like {example!r}.")
        terms.append(first)
        words = words[len(phrase.split()) :]
    return terms


@dataclass(frozen=True)
class FieldQuery:
    """Values that a photo must all have, and perhaps its object."""

    values: list[Term]
    object: int

    @classmethod
    def parse(cls, run: StoredRun, query: str) -> "FieldQuery":
        """Read a query such as "red striped dress" or "colors:orange, object:hat"."""
        if not 0 < len(query.replace(",", " ").split()) <= _MOST_WORDS:
            raise InputError(
                f"A query needs 1 to {_MOST_WORDS} words, such as a value and an object."
            )
        parts = [query] if _meanings(run, query) else re.split(r"[,;]", query)
        terms = sorted({term for part in parts for term in _terms(run, part.strip())})
        lists = {k for k, column in enumerate(run.layout.columns) if column.several}
        single = [column for column, _ in terms if column not in lists]
        if len(single) > len(set(single)):
            raise InputError(f"{query!r} gives two words for one column, and a photo has only one.")
        return cls([t for t in terms if t[0] != OBJECT], dict(terms).get(OBJECT, BLANK))

    def log_odds(self, predictor: Predictor, features: ImageFeatures) -> Tensor:
        """Take the values to be independent, given the object if the query has one."""
        reader, images, count = predictor.reader, predictor.embed(features), len(features.pooled)
        fields, chance = reader.read(images), torch.ones(count, dtype=torch.float64)
        if self.object != BLANK:
            chance *= fields.objects[:, self.object]
            known = ColumnLabels(np.full((count, 1), BLANK), np.full(count, self.object))
            fields = reader.read(images, [known] * len(images))
        for column, word in self.values:
            chance *= fields.attributes[column][:, word]
        return chance.logit(1e-15)
