"""What a finished run has kept of its trials and its training photos."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

from pairsight.core.errors import InputError
from pairsight.model.opened_run import OpenedRun
from pairsight.runs import folder as files
from pairsight.scoring.familiarity import Familiarity
from pairsight.scoring.fields import FieldCalibration
from pairsight.scoring.forecasts import LEAST_UNSEEN, Forecast
from pairsight.scoring.trials import Trials

_MOST_LISTED_UNSEEN = 0.5


class StoredTrust:
    """Each file is read when it is first needed."""

    def __init__(self, run: OpenedRun) -> None:
        self._run = run
        self.familiar_file = files.REFIT_FAMILIAR if run.is_refitted else files.FAMILIAR

    @cached_property
    def familiarity(self) -> Familiarity | None:
        """The deployed model's, which a run of format 1 or one without data lacks."""
        folder, manifest = self._run.folder, self._run.manifest
        if self.familiar_file not in manifest.checksums:
            return None
        return Familiarity.from_tensors(folder.read_tensors(self.familiar_file, manifest)[0])

    def directions(self, features: Tensor) -> Tensor:
        """Return unit vectors, on the CPU, from the training photos' mean if the run has it."""
        mean = 0 if self.familiarity is None else self.familiarity.mean
        return normalize(features.float().cpu() - mean, dim=1)

    @property
    def calibration(self) -> FieldCalibration | None:
        """What cross-validation chose for the deployed model, if that holds for its settings."""
        return None if self._run.is_rescored else self._run.manifest.deployed_calibration

    @cached_property
    def trials(self) -> Trials:
        """The folds' if the run has any, and otherwise validation's."""
        folder, manifest = self._run.folder, self._run.manifest
        name = files.TRIALS if manifest.deployed_calibration is None else files.FOLDS
        return Trials.from_tensors(folder.read_tensors(name, manifest)[0])

    def _why_no_forecast(self) -> str:
        manifest = self._run.manifest
        if self._run.is_rescored:
            return "its accuracy was measured with other settings. Leave out --set"
        if manifest.added is not None:
            return "its added words have never been tested. Train again with photos of them"
        if manifest.data_source is None:
            return "it was made without labelled photos. Train on some"
        return "an earlier release trained it, and kept no trials. Train it again"

    def forecast(
        self,
        feasible: NDArray[np.bool_] | None = None,
        listed: NDArray[np.bool_] | None = None,
        listed_unseen: float | None = None,
    ) -> Forecast:
        """Weigh the trials. `listed_unseen` is the share of a user's list that is unseen."""
        run = self._run
        if run.manifest.estimate is None or run.is_rescored:
            raise InputError(
                f"{run.folder.path}: cannot promise an accuracy, as {self._why_no_forecast()}, "
                "or use --min-probability."
            )
        share = run.manifest.estimate.unseen_share
        if listed_unseen:
            share = max(share, min(listed_unseen, _MOST_LISTED_UNSEEN))
        elif listed_unseen == 0 and len(run.vocabularies) == 1:
            share = LEAST_UNSEEN
        masks = feasible, listed, bool(listed_unseen)
        return Forecast(self.trials, run.layout, run.vocabularies, share, *masks)
