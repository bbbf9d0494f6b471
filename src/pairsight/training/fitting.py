"""Setting a network up to train on some records, for any stage of a run."""

from collections.abc import Sequence

from torch import Tensor

from pairsight.core.devices import Workers
from pairsight.core.vocabulary import Vocabulary
from pairsight.data.dataset import Dataset, Record
from pairsight.features.images import ImageSet
from pairsight.model.network import Network
from pairsight.recipes.schema import Recipe
from pairsight.runs.folder import RunFolder
from pairsight.training import preparation
from pairsight.training.checkpoint import Checkpoint, Position
from pairsight.training.loop import Trainer
from pairsight.training.reading import show_prompts
from pairsight.training.steps import BatchRunner
from pairsight.training.validation import Validation


def vocabularies_after(data: Dataset, records: Sequence[Record]) -> list[Vocabulary]:
    """Return all of the data's words, with the pairs of these records as the seen ones."""
    return [
        data.vocabulary(column, [pair for record in records for pair in record.pairs(column)])
        for column in range(len(data.layout.columns))
    ]


def ready_trainer(
    stage: str,
    recipe: Recipe,
    network: Network,
    records: list[Record],
    workers: Workers,
    folder: RunFolder | None = None,
    checkpoint: Checkpoint | None = None,
    validate: Validation | None = None,
    feasibility: Tensor | None = None,
) -> Trainer:
    """Show the network what it needs first, or restore it from a checkpoint of this stage."""
    images = ImageSet(records, network.tower, workers)
    runner = BatchRunner(network, images, workers, recipe.training.compile)
    trainer = Trainer(runner, recipe, folder, Position(stage), validate)
    for column, labels in enumerate(runner.columns):
        preparation.show_counts(network, labels.cases()[1], column)
    if feasibility is not None:
        grid = feasibility.view(len(network.vocabulary.attributes), -1)
        network.method.note_feasibility(grid.to(network.device))
    if checkpoint is not None and checkpoint.position.stage == stage:
        trainer.restore(checkpoint)
    else:
        show_prompts(network)
        preparation.fit_standardisation(network, images)
        preparation.show_preview(network, images)
        preparation.show_tokens(network, images)
    return trainer
