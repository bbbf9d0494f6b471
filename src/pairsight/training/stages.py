"""The stages of a run: its first model, and the refit."""

from pairsight.core.console import say
from pairsight.core.devices import Workers
from pairsight.core.vocabulary import Vocabulary
from pairsight.data.dataset import Dataset, Record
from pairsight.features.images import ImageSet
from pairsight.model.network import Network
from pairsight.model.pretrained import PretrainedModels
from pairsight.recipes.schema import Recipe
from pairsight.runs import folder as files
from pairsight.runs import ownership
from pairsight.runs.fingerprint import in_content_order
from pairsight.scoring.evaluation import candidate_pairs
from pairsight.training import preparation
from pairsight.training.checkpoint import Checkpoint, Position
from pairsight.training.divergence import DivergedError
from pairsight.training.learning import require_learning
from pairsight.training.loop import Trainer
from pairsight.training.mixing import fit_mix
from pairsight.training.operating_point import measure_feasibility, store_operating_point
from pairsight.training.reading import show_prompts
from pairsight.training.selection import describe_score
from pairsight.training.steps import BatchRunner
from pairsight.training.validation import Validation

FIRST, REFIT = "first", "refit"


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
        self.records = in_content_order(data.part("train"))
        vocabulary = data.vocabulary()
        listed = vocabulary.encode(data.all_pairs())
        self.candidates = candidate_pairs(vocabulary, listed, recipe.training.select_on)
        self.network = self._network(vocabulary)
        self.feasibility = measure_feasibility(recipe, vocabulary)

    def _network(self, vocabulary: Vocabulary) -> Network:
        network = preparation.seeded_network(self.recipe, vocabulary, self.models, self.candidates)
        return network.place(self.workers)

    def begin(self, manifest: files.Manifest) -> None:
        """Write what is known before training."""
        ownership.start_afresh(self.folder, manifest)
        self.folder.write_recipe(self.recipe)
        self.folder.write_vocabulary(self.network.vocabulary)
        self.folder.write_images(self.data)
        self.folder.write_history([])
        manifest.status = "training"
        self.folder.write_manifest(manifest)

    def _trainer(
        self,
        stage: str,
        network: Network,
        records: list[Record],
        checkpoint: Checkpoint | None,
        validate: Validation | None = None,
    ) -> Trainer:
        images = ImageSet(records, network.tower, self.workers)
        runner = BatchRunner(network, images, self.workers, self.recipe.training.compile)
        trainer = Trainer(runner, self.recipe, self.folder, Position(stage), validate)
        if checkpoint is not None and checkpoint.position.stage == stage:
            trainer.restore(checkpoint)
        else:
            show_prompts(network)
            preparation.fit_standardisation(network, images)
            preparation.show_counts(network, runner.labels)
            preparation.show_preview(network, images)
        return trainer

    def first_model(self, manifest: files.Manifest, checkpoint: Checkpoint | None) -> None:
        """Train on the training split, and store the model with what validation decides."""
        network, settings = self.network, self.recipe.training
        validation = Validation(network, self.data, settings.select_on, self.workers)
        trainer = self._trainer(FIRST, network, self.records, checkpoint, validation)
        trainer.fit(settings.epochs)
        manifest.best_epoch = trainer.position.selection.best_epoch
        preparation.show_survey(network, trainer.runner.images, self.workers)
        bank, images = validation.embed()
        if (mixing := network.method.mixing()) is not None:
            mix = fit_mix(bank, network.vocabulary, images, validation.labels, mixing)
            manifest.mix, manifest.mixed_validation = mix.weights, mix.metrics.to_dict()
            say(f"With {mix.name}: {describe_score(mix.metrics)}.")
        require_learning(trainer)
        if self.workers.is_main:
            self.folder.write_history(trainer.position.history)
            self.folder.write_weights(files.WEIGHTS, network.trained_state(), network.mix_terms)
            least_kept = self.recipe.feasibility.least_kept
            manifest.feasibility_threshold = store_operating_point(
                self.folder, network, images, validation.labels, self.feasibility, least_kept
            )
            self.folder.write_manifest(manifest)

    def refit(self, manifest: files.Manifest, checkpoint: Checkpoint | None) -> None:
        """Train a second model on all the rows. The first network is of no use afterwards."""
        records = in_content_order(self.data.records)
        say(f"Refitting on all {len(records):,} images for {manifest.best_epoch} epochs.")
        vocabulary = Vocabulary.from_pairs((r.pair for r in records), self.data.all_pairs())
        network = self._network(vocabulary)
        trainer = self._trainer(REFIT, network, records, checkpoint)
        try:
            trainer.fit(manifest.best_epoch)
            preparation.show_survey(network, trainer.runner.images, self.workers)
            if manifest.mix is not None:
                network.set_mix(manifest.mix, self.folder.path / files.MANIFEST)
            require_learning(trainer)
        except DivergedError as error:
            say(f"The refit is dropped, and the first model will predict. {error}")
            return
        manifest.refit_seen = list(vocabulary.seen)
        if self.workers.is_main:
            self.folder.write_weights(
                files.REFIT_WEIGHTS, network.trained_state(), network.mix_terms
            )
