"""What a model proposes for a photo, cut down to what a person needs in order to judge it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from pairsight.core.layout import Layout
from pairsight.data.dataset import Record

if TYPE_CHECKING:
    from pairsight.model.results import Choice, ImageResult

Labels = tuple[tuple[str, ...], ...]
"""Each attribute column's sorted values, and then the object alone. A blank is empty."""
RUNNERS_UP = 4


@dataclass(frozen=True, slots=True)
class Proposal:
    """A photo, the model's labels for it, and any that it has already."""

    path: str
    labels: Labels
    certainty: float
    """From 0 to 1: of the model's labels for a new photo, and of the given ones in an audit."""
    given: Labels | None = None
    runners_up: Labels = ()
    """Each field's likeliest words."""
    group: str | None = None
    unfamiliar: bool = False
    duplicate_set: int | None = None
    """A number that it shares with its near-duplicates."""


def labels_of(record: Record) -> Labels:
    """Return a record's labels."""
    return (*(tuple(sorted(own)) for own in record.values), (record.object,) * bool(record.object))


def _field_certainty(choices: "tuple[Choice, ...]") -> float:
    """A list is as certain as its most doubtful value, whether that is in it or out of it."""
    if choices[0].chosen is None:
        return choices[0].probability
    return min(own.probability if own.chosen else 1 - own.probability for own in choices)


def propose(result: "ImageResult", layout: Layout) -> Proposal:
    """Propose a readable photo's best pair or, with several columns or lists, its fields."""
    from pairsight.model.results import cell_choices

    best, fields = result.best, [result.attributes[column.name] for column in layout.columns]
    objects = dict.fromkeys(prediction.object for prediction in result.predictions)
    likely = [*([choice.name for choice in own] for own in fields), list(objects)]
    labels: Labels = ((best.attribute,), (best.object,))
    certainty = best.probability
    if result.object is not None and {"columns", "lists"}.intersection(layout.forms):
        fields.append((result.object,))
        labels = tuple(tuple(sorted(c.name for c in cell_choices(own))) for own in fields)
        certainty = min(map(_field_certainty, fields))
    runners_up = tuple(tuple(names[:RUNNERS_UP]) for names in likely)
    return Proposal(
        result.image, labels, certainty, runners_up=runners_up, unfamiliar=bool(result.unfamiliar)
    )
