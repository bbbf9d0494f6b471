"""The stages of a run: its first model, the refit, and what tells how far to trust them."""

from functools import partial

from pairsight.core.console import say
from pairsight.core.devices import Workers
from pairsight.core.errors import InterruptedRunError
from pairsight.core.vocabulary import Indices, Vocabulary
from pairsight.data.dataset import Dataset
from pairsight.features.verified_data import known_sketches
from pairsight.methods.interface import Embeddings
from pairsight.model.network import Network
from pairsight.model.pretrained import PretrainedModels
from pairsight.recipes.schema import Recipe
from pairsight.runs import folder as files
from pairsight.runs import ownership
from pairsight.runs.sketches import write_sketches
from pairsight.scoring.bank import PrototypeBank
from pairsight.scoring.evaluation import candidate_pairs
from pairsight.scoring.fields import FieldCalibration
from pairsight.scoring.forecasts import Forecast
from pairsight.scoring.trials import Trials
from pairsight.training import preparation, trust
from pairsight.training.checkpoint import Checkpoint
from pairsight.training.cross_validation import FoldModels, Rows
from pairsight.training.divergence import DivergedError
from pairsight.training.fitting import ready_trainer, vocabularies_after
from pairsight.training.learning import require_learning
from pairsight.training.loop import Trainer
from pairsight.training.mixing import fit_mix
from pairsight.training.operating_point import measure_feasibility, store_operating_point
from pairsight.training.selection import describe_score
from pairsight.training.trackers import Tracker
from pairsight.training.validation import Validation

FIRST, REFIT = "first", "refit"


def _fit_mixes(
    manifest: files.Manifest,
    validation: Validation,
    banks: list[PrototypeBank],
    images: list[Embeddings],
) -> None:
    network, mixes = validation.network, []
    for column, bank in enumerate(banks):
        mixing = bank.method.mixing()
        assert mixing is not None
        labels = validation.labels if network.layout.is_one_pair else validation.columns[column]
        judge = partial(validation.judge, banks, images, slice(column, column + 1))
        mix = fit_mix(bank, network.vocabularies[column], images[column], labels, mixing, judge)
        opening = f"{network.layout.columns[column].name}, with" if network.others else "With"
        say(f"{opening} {mix.name}: {describe_score(mix.metrics)}.")
        mixes.append(mix)
    manifest.mix, *manifest.other_mixes = (mix.weights for mix in mixes)
    figures = validation.judge(banks, images) if network.others else None
    manifest.mixed_validation = (figures or mixes[0].metrics).to_dict()


class Stages:
    """The stages of one run. Each can be entered again after an interruption."""

    def __init__(
        self,
        recipe: Recipe,
        models: PretrainedModels,
        data: Dataset,
        folder: files.RunFolder,
        workers: Workers,
    ) -> None:
        """`recipe` is settled."""
        self.recipe, self.models, self.data = recipe, models, data
        self.folder, self.workers = folder, workers
        self.tracker = Tracker(recipe)
        self.sketches = known_sketches(data.records)
        self.rows = Rows.of(data, self.sketches)
        vocabularies = data.vocabularies()
        listed = vocabularies[0].encode(data.all_pairs())
        self.candidates = candidate_pairs(vocabularies[0], listed, recipe.training.select_on)
        self.network = self._network(vocabularies)
        self.feasibility = measure_feasibility(recipe, vocabularies[0])

    def _network(self, vocabularies: list[Vocabulary]) -> Network:
        first, *others = vocabularies
        network = preparation.seeded_network(
            self.recipe, first, self.models, self.candidates, others, self.data.layout
        )
        return network.place(self.workers)

    def begin(self, manifest: files.Manifest) -> None:
        """Write what is known before training."""
        ownership.start_afresh(self.folder, manifest)
        self.folder.write_recipe(self.recipe)
        self.folder.write_vocabulary(*self.network.vocabularies)
        self.folder.write_images(self.data)
        self.folder.write_history([])
        write_sketches(self.folder, self.data, self.sketches)
        manifest.status = "training"
        self.folder.write_manifest(manifest)

    def _trainer(
        self,
        stage: str,
        network: Network,
        places: Indices,
        checkpoint: Checkpoint | None,
        validate: Validation | None = None,
    ) -> Trainer:
        fit = stage, self.recipe, network, self.rows.at(places), self.workers
        return ready_trainer(*fit, self.folder, checkpoint, validate, self.feasibility)

    def _store(self, trainer: Trainer, places: Indices, weights: str, familiar: str) -> None:
        network = trainer.network
        self.folder.write_weights(weights, network.trained_state(), network.mix_terms)
        remembered = trust.fit_familiarity(network, trainer.runner.images, self.rows.units[places])
        self.folder.write_tensors(familiar, remembered.to_tensors())

    def first_model(self, manifest: files.Manifest, checkpoint: Checkpoint | None) -> None:
        """Train on the training split, and store the model with what validation decides."""
        network, settings, places = self.network, self.recipe.training, self.rows.places("train")
        validation = Validation(network, self.data, settings.select_on, self.workers)
        trainer = self._trainer(FIRST, network, places, checkpoint, validation)
        trainer.fit(settings.epochs, self.tracker.log_epochs)
        manifest.best_epoch = trainer.position.selection.best_epoch
        preparation.show_survey(network, trainer.runner.images, self.workers)
        banks, images = validation.embed_columns()
        if network.mix_terms is not None:
            _fit_mixes(manifest, validation, banks, images)
        require_learning(trainer)
        if self.workers.is_main:
            self.folder.write_history(trainer.position.history)
            self._store(trainer, places, files.WEIGHTS, files.FAMILIAR)
            manifest.feasibility_threshold = store_operating_point(
                *(self.folder, self.recipe, validation, images),
                *(self.feasibility, self.rows.places("val")),
            )
            self.folder.write_manifest(manifest)

    def refit(self, manifest: files.Manifest, checkpoint: Checkpoint | None) -> None:
        """Train a second model on all the rows. The first network is of no use afterwards."""
        places = self.rows.places()
        say(f"Refitting on all {len(places):,} images for {manifest.best_epoch} epochs.")
        vocabularies = vocabularies_after(self.data, self.data.records)
        network = self._network(vocabularies)
        trainer = self._trainer(REFIT, network, places, checkpoint)
        try:
            trainer.fit(manifest.best_epoch)
            preparation.show_survey(network, trainer.runner.images, self.workers)
            for column, mix in enumerate(manifest.mixes):
                network.set_mix(mix, self.folder.path / files.MANIFEST, column)
            require_learning(trainer)
        except DivergedError as error:
            say(f"The refit is dropped, and the first model will predict. {error}")
            return
        manifest.refit_seen, *manifest.other_refit_seen = (list(own.seen) for own in vocabularies)
        if self.workers.is_main:
            self._store(trainer, places, files.REFIT_WEIGHTS, files.REFIT_FAMILIAR)

    def _cross_validate(self, manifest: files.Manifest, start: FieldCalibration) -> Trials | None:
        """Score the rows that the deployed model trains on, so a given split is never crossed."""
        settings, instead = self.recipe.training, "so the estimate rests on validation images"
        if not settings.folds:
            return None
        if self.recipe.backbone.tune != "none":
            say(f"Tuning the backbone for each fold would be too slow, {instead}.")
            return None
        if self.feasibility is not None:
            say(f"The feasibility filter knows the pairs that a fold would hold out, {instead}.")
            return None
        places = self.rows.places("train" if manifest.refit_seen is None else None)
        if not (folds := self.rows.folds(places, settings.folds, self.recipe.seed)):
            say(f"Groups and near-duplicates tie too many photos together for folds, {instead}.")
            return None
        models = FoldModels(
            *(self.recipe, self.models, self.workers, manifest.best_epoch, manifest.mixes),
            *(start, self.candidates),
        )
        try:
            return models.cross_validate(self.rows, folds)
        except DivergedError as error:
            say(f"A fold failed, {instead}. {error}")
            return None
        except InterruptedRunError as error:
            raise InterruptedRunError(f"{error} Run the same command with --resume.") from None

    def estimate(self, manifest: files.Manifest) -> None:
        """Cross-validate if the recipe says so, calibrate on that, and estimate the accuracy."""
        folder, main = self.folder, self.workers.is_main
        is_ready = main and folder.has(files.TRIALS)  # A first model of format 1 left none.
        start = self.workers.collect(folder.read_field_calibration(manifest) if is_ready else None)[
            0
        ]
        if start is None:
            return
        folds = self._cross_validate(manifest, start)
        if not main:
            return
        is_refitted, allowed = manifest.refit_seen is not None, None
        trials = Trials.from_tensors(folder.read_tensors(files.TRIALS, manifest)[0])
        if folds is not None:
            trials = folds if is_refitted else Trials.joined([folds, trials])
            folder.write_tensors(files.FOLDS, trials.to_tensors())
        if self.feasibility is not None and manifest.feasibility_threshold is not None:
            allowed = (self.feasibility >= manifest.feasibility_threshold).numpy()
        share = self.recipe.training.unseen_share
        share = share or trust.expected_unseen_share(self.rows, is_refitted)
        forecast = Forecast(trials, self.data.layout, self.network.vocabularies, share, allowed)
        if folds is not None:
            complete = self.recipe.data.unlisted == "absent"
            manifest.deployed_calibration = forecast.calibrate(start, complete)
        calibration = manifest.deployed_calibration or start
        manifest.estimate = trust.estimate(
            forecast, calibration, self.rows.units, folds is not None
        )
