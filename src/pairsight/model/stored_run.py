"""A finished run, loaded: its networks, its candidates and their calibration."""

import os
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray

from pairsight.core.devices import Workers
from pairsight.core.errors import InputError
from pairsight.core.vocabulary import Indices, Vocabulary
from pairsight.model.network import Network
from pairsight.model.opened_run import OpenedRun
from pairsight.model.predictor import Predictor
from pairsight.model.pretrained import PretrainedModels
from pairsight.recipes.resolving import Overrides
from pairsight.runs import folder as files
from pairsight.scoring.bank import PrototypeBank
from pairsight.scoring.calibration import Calibration
from pairsight.scoring.candidates import KINDS, ValidationSample, calibrate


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

    def _load(self, vocabulary: Vocabulary, name: str) -> Network:
        manifest, source = self.manifest, self.folder.path / name
        state, terms = self.folder.read_weights(name, manifest)
        candidates = np.array(manifest.candidates) if manifest.candidates else None
        with torch.random.fork_rng(devices=[]):
            network = Network(
                self.recipe, vocabulary, manifest.pretrained, candidates, self._models
            )
        self._models.give_up_tower()  # The first model and the refitted one are used side by side.
        state = network.with_current_mix(state, terms, source, finished=True)
        network.load_trained_state(state, source)
        return network.place(self.workers)

    @cached_property
    def network(self) -> Network:
        """The model that validation and test describe."""
        return self._load(self.vocabulary, files.WEIGHTS)

    @cached_property
    def deployed(self) -> Network:
        """The model that predicts."""
        if self.manifest.refit_seen is None:
            return self.network
        vocabulary = replace(self.vocabulary, seen=tuple(self.manifest.refit_seen))
        return self._load(vocabulary, files.REFIT_WEIGHTS)

    @cached_property
    def open_bank(self) -> PrototypeBank:
        """The evaluated model's prototypes for the open world."""
        return PrototypeBank(self.network.method, self.vocabulary.all_pairs())

    @cached_property
    def feasible(self) -> NDArray[np.bool_] | None:
        """The open world's pairs that pass the feasibility filter, if the recipe has one."""
        if self.manifest.feasibility_threshold is None:
            return None
        scores = self.folder.read_tensors(files.FEASIBILITY, self.manifest)[0]["scores"]
        return (scores >= self.manifest.feasibility_threshold).numpy()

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
        if pairs is None and not self.is_refitted:
            bank = self.open_bank
        else:
            bank = PrototypeBank(
                network.method, self.vocabulary.all_pairs() if pairs is None else pairs
            )
        allowed = np.ones(len(bank.pairs), dtype=bool)
        if pairs is None and self.feasible is not None:
            allowed = self.feasible | network.vocabulary.is_seen(bank.pairs)
        if known is not None:
            allowed = allowed & (bank.pairs[:, KINDS.index(known[0])] == known[1])
            if not allowed.any():
                raise InputError(f"None of the allowed pairs has that {known[0]}. Add one.")
        return Predictor(network, bank, self.calibration_for(pairs, known and known[0]), allowed)
