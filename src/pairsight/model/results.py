"""What a prediction says of one image."""

from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor

from pairsight.core.errors import InputError
from pairsight.scoring.familiarity import UNFAMILIAR_BELOW
from pairsight.scoring.track_record import Promise, Threshold

MOST_LISTED = 100


@dataclass(frozen=True)
class Prediction:
    """One candidate for one image."""

    attribute: str
    object: str
    probability: float
    seen: bool


@dataclass(frozen=True)
class Choice:
    """An object, or a value of one column, with its own probability."""

    name: str
    probability: float
    chosen: bool | None = None
    """In a column of lists, whether the value belongs in the cell."""
    unsure: bool | None = None
    """Whether it falls short of a target accuracy, if one was given."""

    def to_dict(self) -> dict[str, Any]:
        """Return it as JSON holds it."""
        return {key: value for key, value in vars(self).items() if value is not None}


def cell_choices(choices: tuple[Choice, ...]) -> list[Choice]:
    """Return what belongs in a column's cell: the best value, or a list's chosen ones."""
    return [choice for choice in choices if choice.chosen] or list(choices[:1])


@dataclass(frozen=True)
class ImageResult:
    """An image's likeliest pairs, best first, or why it could not be read."""

    image: str
    predictions: tuple[Prediction, ...] = ()
    error: str | None = None
    unsure: bool | None = None
    """Whether the best probability is below `min_probability`, or a target accuracy's threshold,
    if either was given."""
    object: Choice | None = None
    """The one object that all the columns name together."""
    attributes: dict[str, tuple[Choice, ...]] = field(default_factory=dict, hash=False)
    """Each column's likeliest values, best first."""
    familiarity: float | None = None
    """The share of ordinary photos that are less like the training photos, if the run can tell."""

    @property
    def unfamiliar(self) -> bool | None:
        """Whether the photo is so unlike the training photos that no answer should be trusted."""
        return None if self.familiarity is None else self.familiarity < UNFAMILIAR_BELOW

    @property
    def best(self) -> Prediction:
        """The likeliest pair. For an unreadable image, this raises the error."""
        if self.error is not None:
            raise InputError(f"{self.image}: {self.error}")
        return self.predictions[0]

    def under(self, promise: Promise) -> "ImageResult":
        """Mark as unsure whatever falls short of a promise. None holds for an unfamiliar photo."""
        if self.object is None:
            return self

        def marked(choice: Choice, least: Threshold) -> Choice:
            return replace(choice, unsure=choice.probability < least.probability or strange)

        strange = bool(self.unfamiliar)
        return replace(
            self,
            unsure=bool(self.unsure) or self.best.probability < promise.pair.probability or strange,
            object=marked(self.object, promise.object),
            attributes={
                name: tuple(marked(choice, promise.columns[name]) for choice in choices)
                for name, choices in self.attributes.items()
            },
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `predict --format jsonl` prints."""
        if self.error is not None:
            return {"image": self.image, "error": self.error}
        return {
            "image": self.image,
            "predictions": [vars(prediction).copy() for prediction in self.predictions],
            "unsure": bool(self.unsure),
            "object": self.object and self.object.to_dict(),
            "attributes": {k: [c.to_dict() for c in own] for k, own in self.attributes.items()},
            "familiarity": self.familiarity,
            "unfamiliar": self.unfamiliar,
        }


def likeliest(
    probabilities: Tensor, names: tuple[str, ...], count: int
) -> list[tuple[Choice, ...]]:
    """Return each row's best names. One that cannot be is left out."""
    best = probabilities.topk(min(count, len(names)))
    return [
        tuple(Choice(names[i], value) for value, i in zip(values, places, strict=True) if value)
        for values, places in zip(best.values.tolist(), best.indices.tolist(), strict=True)
    ]


def listed(
    probabilities: Tensor, names: tuple[str, ...], thresholds: tuple[float, ...], count: int
) -> list[tuple[Choice, ...]]:
    """Return each row's best values, and all that are chosen. A list holds at least its best."""
    chosen = probabilities >= probabilities.new_tensor(thresholds)
    chosen.scatter_(1, probabilities.argmax(1, keepdim=True), True)
    rows = zip(
        probabilities.tolist(),
        probabilities.argsort(dim=1, descending=True, stable=True).tolist(),
        chosen.tolist(),
        strict=True,
    )
    return [
        tuple(
            Choice(names[i], values[i], marks[i])
            for rank, i in enumerate(order)
            if marks[i] or rank < max(count, MOST_LISTED)
        )
        for values, order, marks in rows
    ]
