"""What the deployed model is expected to do on new photos."""

from dataclasses import dataclass

from pairsight.core.errors import InputError
from pairsight.model.model import Model
from pairsight.runs.manifest import Estimate
from pairsight.scoring.track_record import Threshold

TARGETS = (0.8, 0.9, 0.95, 0.99)


@dataclass(frozen=True)
class Expectations:
    """A run's estimate with a threshold for each of `TARGETS`, or why it has neither."""

    estimate: Estimate | None = None
    pair: tuple[Threshold, ...] = ()
    fields: tuple[tuple[str, tuple[Threshold, ...]], ...] = ()
    refusal: str = ""


def expectations(model: Model) -> Expectations:
    """Ask the predictor what `predict --target-accuracy` would."""
    predictor = model.predictor()
    try:
        promises = [predictor.promise(target) for target in TARGETS]
    except InputError as error:
        if model.manifest.estimate is not None and not model.is_rescored:
            raise  # The run should be able to promise, so one of its files is damaged.
        return Expectations(refusal=str(error).replace(f"{model.folder.path}:", "This run", 1))
    fields = [(c.name, tuple(p.columns[c.name] for p in promises)) for c in model.layout.columns]
    fields.append((model.layout.object, tuple(promise.object for promise in promises)))
    return Expectations(model.manifest.estimate, tuple(p.pair for p in promises), tuple(fields))
