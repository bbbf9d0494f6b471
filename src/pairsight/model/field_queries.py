"""Searching by any of a run's values and an object, or by the words in their names."""

import difflib
import re
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pairsight.core.batch import ImageFeatures
from pairsight.core.console import say
from pairsight.core.errors import InputError, suggestion
from pairsight.core.layout import BLANK, ColumnLabels
from pairsight.core.vocabulary import label_key
from pairsight.data.columns import column_key
from pairsight.data.held_pairs import OBJECT
from pairsight.model.predictor import Predictor
from pairsight.model.stored_run import StoredRun

_MOST_WORDS = 40
_MISTYPED = 0.85
Term = tuple[int, int]
"""A column's number, or `OBJECT`, and one of its words."""


class UnknownWordError(InputError):
    """A query is not made of whole labels."""


def require_some_words(query: str) -> None:
    """Refuse an empty query, or one longer than a text tower reads."""
    if not 0 < len(query.replace(",", " ").split()) <= _MOST_WORDS:
        raise InputError(f"A query needs 1 to {_MOST_WORDS} words, such as a value and an object.")


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", label_key(text))


def _labels_with(run: StoredRun, word: str) -> tuple[int, set[int]] | None:
    """Find a column whose names have a word, in the singular or plural. A whole name wins."""
    forms = {word, f"{word}s", f"{word}es", word.removesuffix("s"), word.removesuffix("es")}
    columns = {OBJECT: run.vocabulary.objects} | {
        k: v.attributes for k, v in enumerate(run.vocabularies)
    }
    found = {
        k: {i for i, name in enumerate(names) if forms & {*_words(name)}}
        for k, names in columns.items()
    }
    whole = [k for k, names in columns.items() if any(" ".join(_words(n)) in forms for n in names)]
    return next(((k, found[k]) for k in [*whole, *columns] if found[k]), None)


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
            raise UnknownWordError(
                f"The model knows no {words[0]!r}. {suggestion(words[0], known)}"
            )
        first, *others = _meanings(run, phrase)
        if others:
            example = f"{run.layout.columns[first[0]].name}:{phrase}"
            raise InputError(f"{phrase!r} has several meanings. Write it like {example!r}.")
        terms.append(first)
        words = words[len(phrase.split()) :]
    return terms


@dataclass(frozen=True)
class FieldQuery:
    """A photo must have one value of each set and, if any are named, one of the objects."""

    values: list[tuple[int, list[int]]]
    objects: list[int]

    @classmethod
    def parse(cls, run: StoredRun, query: str) -> "FieldQuery":
        """Read a query such as "red striped dress" or "colors:orange, object:hat"."""
        require_some_words(query)
        parts = [query] if _meanings(run, query) else re.split(r"[,;]", query)
        terms = sorted({term for part in parts for term in _terms(run, part.strip())})
        return cls._of(run, query, [(column, {word}) for column, word in terms])

    @classmethod
    def _of(cls, run: StoredRun, query: str, terms: list[tuple[int, set[int]]]) -> "FieldQuery":
        lists = {k for k, column in enumerate(run.layout.columns) if column.several}
        single: dict[int, set[int]] = {}
        for column, words in (term for term in terms if term[0] not in lists):
            single[column] = single.get(column, words) & words
        if not all(single.values()):
            raise InputError(f"{query!r} gives two words for one column, and a photo has only one.")
        objects = sorted(single.pop(OBJECT, ()))
        values = [*single.items(), *(term for term in terms if term[0] in lists)]
        return cls([(column, sorted(words)) for column, words in values], objects)

    @classmethod
    def of_known_words(cls, run: StoredRun, query: str) -> "FieldQuery":
        """Let "black shoes" stand for black with any object that has "shoe" in its name."""
        found = {word: _labels_with(run, word) for word in _words(query)}
        unknown = [word for word, term in found.items() if term is None]
        known = {
            w for v in run.vocabularies for name in v.attributes + v.objects for w in _words(name)
        }
        mistyped = [
            word for word in unknown if difflib.get_close_matches(word, known, 1, _MISTYPED)
        ]
        if mistyped or len(unknown) == len(found):
            word = [*mistyped, *unknown, query][0]
            raise InputError(
                f"The model knows no {word!r}, and has no text tower to read it with. "
                + suggestion(word, known)
            )
        parsed = cls._of(run, query, [term for term in found.values() if term is not None])
        sets = [[run.vocabularies[k].attributes[i] for i in own] for k, own in parsed.values]
        sets += [[run.vocabulary.objects[i] for i in parsed.objects]] * bool(parsed.objects)
        say(f"Searching for {', with '.join(' or '.join(names) for names in sets)}.")
        if unknown:
            say(f"The model does not know, and leaves out: {', '.join(unknown)}.")
        return parsed

    def log_odds(self, predictor: Predictor, features: ImageFeatures) -> Tensor:
        """Take the columns to be independent, given the object if the query has any."""
        reader, count, parts = predictor.reader, len(features.pooled), []
        for rows, joints in reader.joints(predictor.embed(features)):
            objects, chances = reader.fields(joints).objects, []
            for object_ in self.objects or [BLANK]:
                known = ColumnLabels(np.full((count, 1), BLANK), np.full(count, object_))[rows]
                fields = reader.fields(joints, [known] * len(joints))
                # MPS has no float64.
                chance = objects[:, object_].cpu().double() ** (object_ != BLANK)
                for column, words in self.values:
                    chance = chance * fields.attributes[column][:, words].sum(1).clamp_max(1).cpu()
                chances.append(chance)
            parts.append(torch.stack(chances).sum(0))
        return torch.cat(parts).logit(1e-15)
