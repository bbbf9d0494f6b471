"""The result of comparing runs."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from pairsight.metrics.shares import Interval


@dataclass(frozen=True)
class Figure:
    """One run's accuracy for the pair, or for one field. All is in percent."""

    images: int
    accuracy: Interval
    difference: Interval | None
    """From the first run, which has none."""
    gained: int
    """Photos that this run gets right and the first run wrong."""
    lost: int

    @property
    def verdict(self) -> Literal["better", "worse", "unclear"] | None:
        """How it stands against the first run."""
        if (difference := self.difference) is None:
            return None
        return "better" if difference.low > 0 else "worse" if difference.high < 0 else "unclear"


@dataclass(frozen=True)
class ComparedRun:
    """One run's figures."""

    run: str
    model: Literal["deployed", "first"]
    pair: Figure | None
    """None if the runs share no attribute column, or no photo has a whole pair."""
    fields: dict[str, Figure]
    unknown_labels: dict[str, dict[str, int]]

    def to_dict(self) -> dict[str, Any]:
        """Return it as JSON holds it."""

        def plain(figure: Figure) -> dict[str, Any]:
            return asdict(figure) | {"verdict": figure.verdict}

        fields = {name: plain(figure) for name, figure in self.fields.items()}
        return asdict(self) | {"pair": self.pair and plain(self.pair), "fields": fields}


@dataclass(frozen=True)
class Comparison:
    """Several runs on the same photos, each set against the first."""

    runs: list[ComparedRun]
    images: int
    photos: Literal["given", "held out"]
    """Photos from the data that no deployed model trained on, or ones that the runs held out."""
    labels_from: str
    left_out: int
    """Photos that some model learned from, and their copies."""
    notes: list[str]

    @property
    def verdicts(self) -> list[str]:
        """A sentence for each run after the first: on the pair or, without one, on each field."""
        first, lines = self.runs[0].run, []
        for own in self.runs[1:]:
            for name, figure in ({"pair": own.pair} if own.pair else own.fields).items():
                assert figure.difference is not None
                gap, low, high = asdict(figure.difference).values()
                opening = f"{own.run} is {figure.verdict} than {first}"
                if figure.verdict == "unclear":
                    opening = f"These photos cannot tell {own.run} from {first}"
                lines.append(
                    f"{opening}: {gap:+.1f} points of {name} accuracy "
                    f"(95% interval {low:+.1f} to {high:+.1f})."
                )
        return lines

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `compare --json` prints."""
        runs = [own.to_dict() for own in self.runs]
        return asdict(self) | {"runs": runs, "verdicts": self.verdicts}
