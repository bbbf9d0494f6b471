"""The stages of a run: its first model, and the refit."""

from functools import partial

from pairsight.core.console import say
from pairsight.core.devices import Workers
from pairsight.core.vocabulary import Vocabulary
from pairsight.data.dataset import Dataset, Record
from pairsight.features.images import ImageSet
from pairsight.features.verified_data import known_sketches
from pairsight.methods.interface import Embeddings
from pairsight.model.network import Network
from pairsight.model.pretrained import PretrainedModels
from pairsight.recipes.schema import Recipe
from pairsight.runs import folder as files
from pairsight.runs import ownership
from pairsight.runs.fingerprint import in_content_order
from pairsight.runs.sketches import write_sketches
from pairsight.scoring.bank import PrototypeBank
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
        self.records = in_content_order(data.part("train"))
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
        write_sketches(self.folder, self.data, known_sketches(self.data.records))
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
        for column, labels in enumerate(runner.columns):
            preparation.show_counts(network, labels.cases()[1], column)
        if self.feasibility is not None:
            grid = self.feasibility.view(len(network.vocabulary.attributes), -1)
            network.method.note_feasibility(grid.to(network.device))
        if checkpoint is not None and checkpoint.position.stage == stage:
            trainer.restore(checkpoint)
        else:
            show_prompts(network)
            preparation.fit_standardisation(network, images)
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
        banks, images = validation.embed_columns()
        if network.mix_terms is not None:
            _fit_mixes(manifest, validation, banks, images)
        require_learning(trainer)
        if self.workers.is_main:
            self.folder.write_history(trainer.position.history)
            self.folder.write_weights(files.WEIGHTS, network.trained_state(), network.mix_terms)
            manifest.feasibility_threshold = store_operating_point(
                self.folder, self.recipe, validation, images, self.feasibility
            )
            self.folder.write_manifest(manifest)

    def refit(self, manifest: files.Manifest, checkpoint: Checkpoint | None) -> None:
        """Train a second model on all the rows. The first network is of no use afterwards."""
        records = in_content_order(self.data.records)
        say(f"Refitting on all {len(records):,} images for {manifest.best_epoch} epochs.")
        vocabularies = [
            self.data.vocabulary(column, [pair for r in records for pair in r.pairs(column)])
            for column in range(len(self.data.layout.columns))
        ]
        network = self._network(vocabularies)
        trainer = self._trainer(REFIT, network, records, checkpoint)
        try:
            trainer.fit(manifest.best_epoch)
            preparation.show_survey(network, trainer.runner.images, self.workers)
            for column, mix in enumerate(filter(None, [manifest.mix, *manifest.other_mixes])):
                network.set_mix(mix, self.folder.path / files.MANIFEST, column)
            require_learning(trainer)
        except DivergedError as error:
            say(f"The refit is dropped, and the first model will predict. {error}")
            return
        manifest.refit_seen, *manifest.other_refit_seen = (list(own.seen) for own in vocabularies)
        if self.workers.is_main:
            self.folder.write_weights(
                files.REFIT_WEIGHTS, network.trained_state(), network.mix_terms
            )
