"""The first model or the deployed one, choosing among all pairs."""

from pairsight.model.predictor import Predictor
from pairsight.model.stored_run import StoredRun


def open_predictor(run: StoredRun, deployed: bool) -> Predictor:
    """Return what `predict` uses or, for a refitted run and if asked, its first model."""
    if deployed or not run.is_refitted:
        return run.predictor_for()
    calibration = run.calibration_for()
    return Predictor(run.network, run.open_bank, calibration, run.feasible, run.field_calibration)
