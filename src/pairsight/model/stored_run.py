"""A finished run, loaded: its networks, its candidates and their calibration."""

import os
from dataclasses import replace
from functools import cache, cached_property

import numpy as np
import torch
from numpy.typing import NDArray

from pairsight.core.devices import Workers
from pairsight.core.errors import InputError
from pairsight.core.vocabulary import Indices, Vocabulary
from pairsight.model.extension import extend_network
from pairsight.model.network import Network
from pairsight.model.opened_run import OpenedRun
from pairsight.model.predictor import Predictor
from pairsight.model.pretrained import PretrainedModels
from pairsight.model.stored_trust import StoredTrust
from pairsight.nn.new_words import restandardised
from pairsight.recipes.resolving import Overrides
from pairsight.runs import folder as files
from pairsight.scoring.bank import PrototypeBank
from pairsight.scoring.calibration import Calibration
from pairsight.scoring.candidates import KINDS, ValidationSample, calibrate
from pairsight.scoring.fields import FieldCalibration
from pairsight.scoring.forecasts import Forecast
from pairsight.scoring.track_record import TrackRecord, track_record


class StoredRun(OpenedRun):
    """An opened run's networks, which are loaded when they are first needed."""

    def __init__(
        self,
        run: str | os.PathLike[str],
        overrides: Overrides | None = None,
        device: str = "auto",
        *,
        models: PretrainedModels | None = None,
    ) -> None:
        """`models` are those that training has loaded already."""
        super().__init__(run, overrides)
        self.workers = Workers(device, self.recipe.training.precision)
        self._models = models or PretrainedModels()
        self.trust = StoredTrust(self)

    def _load(self, vocabularies: list[Vocabulary], name: str) -> Network:
        manifest, source = self.manifest, self.folder.path / name
        state, terms = self.folder.read_weights(name, manifest)
        candidates = np.array(manifest.candidates) if manifest.candidates else None
        first, *others = vocabularies
        with torch.random.fork_rng(devices=[]):
            network = Network(
                self.recipe,
                first,
                manifest.pretrained,
                candidates,
                self._models,
                others,
                self.layout,
            )
        self._models.give_up_tower()  # The first model and the refitted one are used side by side.
        state = network.with_current_mix(state, terms, source, finished=True)
        network.load_trained_state(state, source)
        return network.place(self.workers)

    def unextended(self, refitted: bool = False) -> Network:
        """Load a network as it was trained, without the words that were added since."""
        manifest, trained = self.manifest, list(self.vocabularies)
        for column, own in enumerate(trained):
            if (added := manifest.added) is not None:
                attributes = {*own.attributes} - {*added.attributes[column]}
                trained[column] = own.with_names(attributes, {*own.objects} - {*added.objects})
            if refitted:
                seen = [manifest.refit_seen or [], *manifest.other_refit_seen][column]
                trained[column] = replace(trained[column], seen=tuple(seen))
        return self._load(trained, files.REFIT_WEIGHTS if refitted else files.WEIGHTS)

    def _with_added_words(self, refitted: bool) -> Network:
        network = self.unextended(refitted)
        if self.manifest.added is None:
            return network
        tensors, _ = self.folder.read_tensors(files.WORDS, self.manifest)
        calibrations = self.open_calibrations
        if refitted:
            # The words were fitted beside the first model, which standardises in its own way.
            first = self.folder.read_weights(files.WEIGHTS, self.manifest)[0]
            before = first["tower.feature_mean"], first["tower.feature_std"]
            after = network.tower.feature_mean.cpu(), network.tower.feature_std.cpu()
            tensors = restandardised(tensors, before, after)
            if (own := self.trust.calibration) is not None:
                calibrations = [column.pairs for column in own.columns]
        return extend_network(network, self.vocabularies, calibrations, self.recipe, tensors)

    @cached_property
    def network(self) -> Network:
        """The model that validation and test describe."""
        return self._with_added_words(refitted=False)

    @cached_property
    def deployed(self) -> Network:
        """The model that predicts."""
        return self._with_added_words(refitted=True) if self.is_refitted else self.network

    @cached_property
    def open_bank(self) -> PrototypeBank:
        """The evaluated model's prototypes for the open world."""
        return PrototypeBank(self.network.method, self.vocabulary.all_pairs())

    @cached_property
    def _deployed_bank(self) -> PrototypeBank:
        if not self.is_refitted:
            return self.open_bank
        return PrototypeBank(self.deployed.method, self.vocabulary.all_pairs())

    @cached_property
    def feasible(self) -> NDArray[np.bool_] | None:
        """The open world's pairs that pass the feasibility filter, if the recipe has one."""
        if self.manifest.feasibility_threshold is None:
            return None
        scores = self.folder.read_tensors(files.FEASIBILITY, self.manifest)[0]["scores"]
        return (scores >= self.manifest.feasibility_threshold).numpy()

    @cached_property
    def field_calibration(self) -> FieldCalibration | None:
        """What validation data chose for the object and for each column, if the run has it."""
        return self.folder.read_field_calibration(self.manifest)

    @property
    def open_calibrations(self) -> list[Calibration]:
        """Each column's stored calibration of its pairs."""
        others = self.field_calibration.columns[1:] if self.field_calibration else ()
        return [self.folder.read_calibration(self.manifest), *(own.pairs for own in others)]

    def calibration_for(
        self, pairs: Indices | None = None, known: str | None = None
    ) -> Calibration:
        """Return the calibration for a list of candidates, or for the open world."""
        usual = pairs is None and known is None and not self.is_rescored
        if usual or files.VALIDATION not in self.manifest.checksums:
            return self.folder.read_calibration(self.manifest)
        tensors, _ = self.folder.read_tensors(files.VALIDATION, self.manifest)
        sample = ValidationSample.from_tensors(tensors, self.workers.device)
        if pairs is None:
            return calibrate(self.open_bank, self.vocabulary, sample, self.feasible, known)
        bank = PrototypeBank(self.network.method, pairs)
        return calibrate(bank, self.vocabulary, sample, known=known)

    def predictor_for(
        self, pairs: Indices | None = None, known: tuple[str, int] | None = None
    ) -> Predictor:
        """Return a predictor over some pairs or all, perhaps with one concept known already."""
        network = self.deployed
        bank = self._deployed_bank if pairs is None else PrototypeBank(network.method, pairs)
        allowed = np.ones(len(bank.pairs), dtype=bool)
        if pairs is None and self.feasible is not None:
            allowed = self.feasible | network.vocabulary.is_seen(bank.pairs)
        if known is not None:
            allowed = allowed & (bank.pairs[:, KINDS.index(known[0])] == known[1])
            if not allowed.any():
                raise InputError(f"None of the allowed pairs has that {known[0]}. Add one.")

        @cache
        def forecast() -> Forecast:
            if pairs is None and known is None:
                return self.trust.forecast(self.feasible)
            every = self.vocabulary.all_pairs()
            listed = self.vocabulary.positions(every, bank.pairs[allowed]) >= 0
            if pairs is None:
                return self.trust.forecast(self.feasible, listed)
            unseen = ~network.vocabulary.is_seen(bank.pairs[allowed])
            return self.trust.forecast(None, listed, float(unseen.mean()))

        if (fields := self.trust.calibration) is None:
            fields = self.field_calibration
            calibration = self.calibration_for(pairs, known and known[0])
        else:
            calibration = fields.columns[0].pairs
            # A list says that its unseen pairs do occur.
            if pairs is not None and self.manifest.added is None:
                calibration = forecast().calibrate_pairs(0, calibration)

        def record() -> TrackRecord:
            trials = forecast()
            assert fields is not None
            first, *others = fields.columns
            columns = (replace(first, pairs=calibration), *others)
            return track_record(trials, replace(fields, columns=columns))

        familiarity = self.trust.familiarity
        return Predictor(network, bank, calibration, allowed, fields, familiarity, record)
