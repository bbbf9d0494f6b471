"""What a run keeps so that it can say what to trust: familiarity, and an estimate."""

import numpy as np
import torch

from pairsight.core.vocabulary import Indices
from pairsight.data.folds import novelty
from pairsight.features.images import ImageSet
from pairsight.model.network import Network
from pairsight.runs.manifest import Estimate
from pairsight.scoring.familiarity import Familiarity
from pairsight.scoring.fields import FieldCalibration
from pairsight.scoring.forecasts import LEAST_UNSEEN, Forecast
from pairsight.scoring.track_record import track_record
from pairsight.training.cross_validation import Rows

_REMEMBERED, _REMEMBERED_IF_TUNED = 20_000, 3_000
_USUAL_UNSEEN = 0.15


def fit_familiarity(network: Network, images: ImageSet, units: Indices) -> Familiarity:
    """Remember the first training images, which in content order are a random sample."""
    is_tuned = network.tower.frozen_depth < network.tower.depth
    sample = np.arange(len(images))[: _REMEMBERED_IF_TUNED if is_tuned else _REMEMBERED]
    features = torch.cat([batch.pooled.float().cpu() for batch in images.features(sample)])
    finite = features.isfinite().all(1)
    objects, kept = (
        np.unique([r.object for r in images.records], return_inverse=True)[1],
        finite.numpy(),
    )
    return Familiarity.of(features[finite], objects[sample][kept], units[sample][kept])


def expected_unseen_share(rows: Rows, is_refitted: bool) -> float:
    """Guess the share of new photos that will show a pair which the deployed model never saw."""
    places = rows.places(None if is_refitted else "train")
    trained, columns = rows.at(places), range(len(rows.data.layout.columns))
    seen = [{pair for record in trained for pair in record.pairs(k)} for k in columns]
    # A new season brings more new pairs than the present photos' rare ones suggest.
    grid = sum(len(own.attributes) * len(own.objects) for own in rows.data.vocabularies())
    missing = 1 - sum(map(len, seen)) / grid
    guesses = [novelty(trained, rows.units[places]), min(missing, _USUAL_UNSEEN), LEAST_UNSEEN]
    if not is_refitted:
        new = [any({*r.pairs(k)} - seen[k] for k in columns) for r in rows.data.part("val")]
        guesses.append(float(np.mean(new)))
    return max(guesses)


def estimate(
    forecast: Forecast, calibration: FieldCalibration, units: Indices, is_cross_validated: bool
) -> Estimate:
    """Measure the trials. A unit's photos stand or fall together, and so do an unseen pair's."""
    record, trials = track_record(forecast, calibration), forecast.trials
    unseen = forecast.unseen_pairs >= 0
    clusters = np.where(unseen, -1 - forecast.unseen_pairs, units[trials.rows])
    kinds = {"pair": None, "seen pair": ~unseen, "unseen pair": unseen}
    fields = record.columns | {record.object_name: record.object}
    return Estimate(
        source="cross-validation" if is_cross_validated else "validation",
        images=len(np.unique(trials.rows[forecast.sample])),
        unseen_share=float(np.average(unseen[forecast.sample], weights=forecast.weights)),
        figures={
            k: f for k, among in kinds.items() if (f := record.pair.accuracy(clusters, among))
        },
        fields={k: f for k, own in fields.items() if (f := own.accuracy(clusters))},
    )
