"""A whole training run, from data and a recipe to a finished run folder."""

import os
import time
from contextlib import nullcontext
from typing import Any

import torch

from pairsight.core.console import duration, say
from pairsight.core.devices import Workers
from pairsight.core.errors import import_extra
from pairsight.core.settings import Fact
from pairsight.core.version import __version__
from pairsight.core.vocabulary import Vocabulary
from pairsight.data.dataset import Dataset, Record
from pairsight.data.preparation import prepare_data
from pairsight.data.sources import Source
from pairsight.features.images import ImageSet
from pairsight.features.verified_data import verify_once
from pairsight.methods.interface import Embeddings
from pairsight.metrics import Metrics
from pairsight.model.embedding import embed_set
from pairsight.model.model import Model
from pairsight.model.network import Network
from pairsight.recipes.resolving import Overrides, load_recipe
from pairsight.recipes.schema import Recipe, parse_recipe
from pairsight.runs import folder as files
from pairsight.runs import ownership
from pairsight.scoring.bank import PrototypeBank
from pairsight.scoring.evaluation import candidate_pairs, evaluate_embeddings
from pairsight.training import preparation
from pairsight.training.budget import fit_budget
from pairsight.training.checkpoint import Checkpoint, Position, read_checkpoint
from pairsight.training.forecast import expected_seconds
from pairsight.training.loop import DivergedError, Trainer
from pairsight.training.mixing import fit_mix
from pairsight.training.operating_point import measure_feasibility, store_operating_point
from pairsight.training.selection import describe_score
from pairsight.training.steps import BatchRunner

_FIRST, _REFIT = "first", "refit"


class _Validation:
    """Scores the validation split with the current weights."""

    def __init__(self, network: Network, data: Dataset, world: str, workers: Workers) -> None:
        self.network, self.workers, vocabulary = network, workers, network.vocabulary
        records = preparation.in_content_order(data.part("val"))
        self.images = ImageSet(records, network.tower, workers)
        self.labels = vocabulary.encode(record.pair for record in records)
        self.pairs = candidate_pairs(vocabulary, vocabulary.encode(data.pairs("val")), world)

    def embed(self) -> tuple[PrototypeBank, Embeddings]:
        bank = PrototypeBank(self.network.method, self.pairs)
        return bank, embed_set(bank, self.images, self.workers)

    def __call__(self) -> Metrics:
        bank, images = self.embed()
        return evaluate_embeddings(bank, self.network.vocabulary, images, self.labels).result()


class _Run:
    """The stages of one run. Each can be entered again after an interruption."""

    def __init__(self, recipe: Recipe, data: Dataset, folder: files.RunFolder, workers: Workers):
        self.recipe, self.data, self.folder, self.workers = recipe, data, folder, workers
        self.records = preparation.in_content_order(data.part("train"))
        vocabulary = data.vocabulary()
        listed = vocabulary.encode(data.all_pairs())
        self.candidates = candidate_pairs(vocabulary, listed, recipe.training.select_on)
        network, self.recipe = preparation.build_network(
            recipe, vocabulary, self.records, self.candidates
        )
        self.network = network.place(workers)
        self.feasibility = measure_feasibility(recipe, network.vocabulary)

    def begin(self, manifest: files.Manifest) -> None:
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
        validate: _Validation | None = None,
    ) -> Trainer:
        images = ImageSet(records, network.tower, self.workers)
        runner = BatchRunner(network, images, self.workers, self.recipe.training.compile)
        trainer = Trainer(runner, self.recipe, self.folder, Position(stage), validate)
        if checkpoint is not None and checkpoint.position.stage == stage:
            trainer.restore(checkpoint)
        else:
            preparation.fit_standardisation(network, images)
            preparation.show_counts(network, runner.labels)
            preparation.show_preview(network, images)
        return trainer

    def first_model(self, manifest: files.Manifest, checkpoint: Checkpoint | None) -> None:
        network, settings = self.network, self.recipe.training
        validation = _Validation(network, self.data, settings.select_on, self.workers)
        trainer = self._trainer(_FIRST, network, self.records, checkpoint, validation)
        trainer.fit(settings.epochs)
        manifest.best_epoch = trainer.position.selection.best_epoch
        preparation.show_survey(network, trainer.runner.images, self.workers)
        bank, images = validation.embed()
        if (mixing := network.method.mixing()) is not None:
            mix = fit_mix(bank, network.vocabulary, images, validation.labels, mixing)
            manifest.mix, manifest.mixed_validation = mix.weights, mix.metrics.to_dict()
            say(f"With {mix.name}: {describe_score(mix.metrics)}.")
        if self.workers.is_main:
            self.folder.write_history(trainer.position.history)
            self.folder.write_tensors(files.WEIGHTS, network.trained_state())
            least_kept = self.recipe.feasibility.least_kept
            manifest.feasibility_threshold = store_operating_point(
                self.folder, network, images, validation.labels, self.feasibility, least_kept
            )
            self.folder.write_manifest(manifest)

    def refit(self, manifest: files.Manifest, checkpoint: Checkpoint | None) -> None:
        records = preparation.in_content_order(self.data.records)
        say(f"Refitting on all {len(records):,} images for {manifest.best_epoch} epochs.")
        vocabulary = Vocabulary.from_pairs((r.pair for r in records), self.data.all_pairs())
        network, _ = preparation.build_network(self.recipe, vocabulary, records, self.candidates)
        trainer = self._trainer(_REFIT, network.place(self.workers), records, checkpoint)
        try:
            trainer.fit(manifest.best_epoch)
        except DivergedError as error:
            say(f"The refit is dropped, and the first model will predict. {error}")
            return
        preparation.show_survey(network, trainer.runner.images, self.workers)
        if manifest.mix is not None:
            network.method.mix.copy_(torch.tensor([*manifest.mix.values()]))
        manifest.refit_seen = list(vocabulary.seen)
        if self.workers.is_main:
            self.folder.write_tensors(files.REFIT_WEIGHTS, network.trained_state())


def _fitted(
    recipe: Recipe, data: Dataset, resumed: files.RunFolder | None, workers: Workers
) -> Recipe:
    """Settle what the recipe leaves to its budget. A resumed run keeps what it first chose."""
    if resumed is None:
        training = preparation.in_content_order(data.part("train"))
        return fit_budget(recipe, training, len(data.records), workers.device.type)
    first = resumed.read_recipe().backbone
    chosen = {key: getattr(first, key) for key in first.keys_with(Fact.FITTED)}
    return recipe.model_copy(update={"backbone": recipe.backbone.model_copy(update=chosen)})


def _execute(
    source: Source,
    recipe: Recipe,
    folder: files.RunFolder,
    earlier: files.Manifest | None,
    workers: Workers,
) -> None:
    started = time.monotonic()
    data = prepare_data(source, recipe.data, recipe.seed, verify_once)
    fingerprint = preparation.data_fingerprint(data)
    if earlier is not None:
        ownership.require_same_data(folder, earlier, data.source, fingerprint)
        if earlier.status == "finished":
            say(f"{folder.path} has already finished.")
            return
    run = _Run(_fitted(recipe, data, folder if earlier else None, workers), data, folder, workers)
    manifest = files.Manifest(
        pairsight_version=__version__,
        requested=recipe.to_tables(),
        pretrained={role: dict(pin) for role, pin in run.network.pins.items()},
        data_source=data.source,
        data_fingerprint=fingerprint,
        listed_pairs=data.listed_pairs,
        candidates=run.candidates.tolist() if run.network.needs.candidates else None,
    )
    checkpoint = None
    if earlier is not None:
        ownership.require_same_weights(folder, earlier, manifest)
        manifest = earlier.model_copy(update={"data_source": data.source})
        checkpoint = read_checkpoint(folder)
    workers.collect(None)
    if workers.is_main:
        folder.write_images(data) if earlier else run.begin(manifest)
    if earlier is None and "auto" in (recipe.backbone.area, recipe.backbone.tune):
        seconds = expected_seconds(run.network, data, recipe.training, workers)
        say(f"This should take about {duration(max(seconds, 5))}.")
    if checkpoint is None or checkpoint.position.stage == _FIRST:
        run.first_model(manifest, checkpoint)
    if recipe.training.refit:
        run.refit(manifest, checkpoint)
    if workers.is_main:
        manifest.status = "finished"
        manifest.seconds = (
            time.monotonic() - started + (checkpoint.position.seconds if checkpoint else 0)
        )
        folder.write_manifest(manifest)
        (folder.path / files.CHECKPOINT).unlink(missing_ok=True)
        took = duration(manifest.seconds)
        say(f"Kept epoch {manifest.best_epoch} in {folder.path}, after {took}.")
    workers.collect(None)


def train(
    data: Source,
    out: str | os.PathLike[str],
    recipe: str | os.PathLike[str] | Recipe | None = None,
    *,
    backbone: str | os.PathLike[str] | None = None,
    seed: int | None = None,
    epochs: int | None = None,
    settings: Overrides | None = None,
    resume: bool = False,
    overwrite: bool = False,
    refit: bool | None = None,
    **data_settings: Any,
) -> Model:
    """Train a model, keep its best epoch on validation data, and calibrate it.

    Args:
        data: A benchmark folder, labelled folders, a table, a data frame or a list of records.
        out: The run folder to write.
        recipe: A name or a TOML file. By default "default" or, when resuming, the run's own.
        backbone: A hub name or a local folder, in place of the recipe's.
        seed: In place of the recipe's.
        epochs: In place of the recipe's.
        settings: Any other changes to the recipe, as in `{"method.alpha": 0.2}`.
        resume: Go on from the run's last checkpoint, if it has one.
        overwrite: Replace the run that `out` holds.
        refit: Then train a second model on all the rows, which `predict` uses.
        **data_settings: Keys of the recipe's `[data]` table, such as `group_column`.
    """
    folder = files.RunFolder(out)
    named = {
        "backbone.name": backbone,
        "seed": seed,
        "training.epochs": epochs,
        "training.refit": refit,
    }
    named |= {f"data.{key}": value for key, value in data_settings.items()}
    overrides = {**(settings or {}), **{k: v for k, v in named.items() if v is not None}}
    if recipe is None and resume and folder.has(files.MANIFEST):
        recipe = parse_recipe(folder.read_manifest().requested, str(folder.path / files.MANIFEST))
    resolved = load_recipe("default" if recipe is None else recipe, overrides)
    if resolved.training.tensorboard:
        import_extra("tensorboard", "tensorboard")
    workers = Workers(resolved.training.device, resolved.training.precision, join=True)
    with ownership.sole_writer(folder) if workers.is_main else nullcontext():
        earlier = ownership.earlier_run(folder, resume, overwrite)
        if earlier is not None:
            ownership.require_same_recipe(folder, earlier, resolved.to_tables())
        with torch.random.fork_rng(devices=[]):
            _execute(data, resolved, folder, earlier, workers)
    return Model(out, device=str(workers.device))
