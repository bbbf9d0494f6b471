"""The training loop: its speed on cached features, and its survival of kills."""

from collections.abc import Iterator

from killing import train_through_kills
from tiny_models import Shelf
from toy_data import draw_toy_set

import pairsight
from benchmarks.measuring import Inputs, against, matrix_peak
from pairsight.data.label_tables import write_label_table
from pairsight.recipes.resolving import load_recipe

_GFLOP_AN_EPOCH = 160


def cached_epochs(inputs: Inputs) -> Iterator[str]:
    """Time DeCa's 50 epochs on UT-Zappos, with validation. This fills the usual cache first."""
    settings = {"training.device": "cpu"}
    model = pairsight.train(inputs.ut_zappos, inputs.scratch, "deca/ut-zappos", settings=settings)
    history, peak = model.folder.read_history(), matrix_peak()
    taken = history[-1]["seconds"]
    floor = len(history) * _GFLOP_AN_EPOCH / peak
    yield f"{len(history)} epochs in {taken:.0f} s; {floor:.0f} s at the peak of {peak:.0f} GFLOP/s"
    yield f"share of the peak {against(floor / taken, least=0.48)}"


def kills(inputs: Inputs) -> Iterator[str]:
    """Kill a run 30 times, and compare its files with an unbroken run's."""
    table = inputs.scratch / "labels.csv"
    write_label_table(draw_toy_set(inputs.scratch / "images", per_pair=100), table)
    settings = {"backbone.name": Shelf(inputs.scratch)["dinov2"], "backbone.size": [128, 128]}
    changes = {"text.words": [], "checkpoint_seconds": 0, "epochs": 30, "device": "cpu"}
    recipe = load_recipe("deca", settings | changes)
    unbroken, killed, landed = train_through_kills(table, recipe, inputs.scratch, 30, 0.7)
    yield f"kills {dict(landed)}; weights {'identical' if killed == unbroken else 'DIFFERENT'}"
    yield f"kills that landed {against(landed.total(), least=30)}"
