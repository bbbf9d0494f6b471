"""A finished run, loaded: its networks, its candidates and their calibration."""

import os
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray

from pairsight.core.devices import Workers
from pairsight.core.errors import InputError
from pairsight.core.settings import Fact
from pairsight.core.vocabulary import Indices, Vocabulary
from pairsight.model.network import Network
from pairsight.model.predictor import Predictor
from pairsight.recipes.resolving import Overrides, flattened, load_recipe
from pairsight.recipes.schema import Recipe
from pairsight.runs import folder as files
from pairsight.scoring.bank import PrototypeBank
from pairsight.scoring.calibration import Calibration
from pairsight.scoring.candidates import KINDS, ValidationSample, calibrate

_FREE_SETTINGS = Recipe.keys_with(Fact.FREE_AFTER_TRAINING)


class StoredRun:
    """Opens a run folder. Weights are loaded when they are first needed."""

    def __init__(
        self, run: str | os.PathLike[str], overrides: Overrides | None = None, device: str = "auto"
    ) -> None:
        self.folder = files.RunFolder(run)
        self.manifest = self.folder.read_manifest()
        if self.manifest.status != "finished":
            raise InputError(
                f"{self.folder.path}: training has not finished. "
                "Run the same `pairsight train` command with --resume."
            )
        stored = self.folder.read_recipe()
        self.recipe = load_recipe(stored, overrides)
        before, after = flattened(stored.to_tables()), flattened(self.recipe.to_tables())
        changed = {key for key in after if before.get(key) != after[key]} - set(_FREE_SETTINGS)
        scoring = [f"method.{name}" for name in stored.method_type.scoring_settings]
        if fixed := sorted(changed - set(scoring)):
            raise InputError(
                f"{fixed[0]} cannot change after training. "
                f"These can: {', '.join([*scoring, *_FREE_SETTINGS])}."
            )
        self._rescored = bool(changed)
        self.vocabulary = self.folder.read_vocabulary()
        self.workers = Workers(device, "fp32" if stored.training.precision == "fp32" else "auto")

    def _load(self, vocabulary: Vocabulary, name: str) -> Network:
        state, _ = self.folder.read_tensors(name, self.manifest)
        candidates = np.array(self.manifest.candidates) if self.manifest.candidates else None
        with torch.random.fork_rng(devices=[]):
            network = Network(self.recipe, vocabulary, self.manifest.pretrained, candidates)
        network.load_trained_state(state, self.folder.path / name)
        return network.place(self.workers)

    @cached_property
    def network(self) -> Network:
        """The model that validation and test describe."""
        return self._load(self.vocabulary, files.WEIGHTS)

    @property
    def is_refitted(self) -> bool:
        """Whether predictions come from a second model, trained on all the rows."""
        return self.manifest.refit_seen is not None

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
        usual = pairs is None and known is None and not self._rescored
        if usual or files.VALIDATION not in self.manifest.checksums:
            return self.folder.read_calibration()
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
