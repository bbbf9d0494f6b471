"""The `evaluate` and `score` commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from pairsight.cli import data_options, options
from pairsight.cli.output import percent, print_json, print_table
from pairsight.core.console import say
from pairsight.core.outputs import SCORES, check_output

if TYPE_CHECKING:
    from pairsight.metrics.score_files import FileMetrics
    from pairsight.model.assessment import Evaluation

_TopK = Annotated[int, Option(min=1, help="Count an image right within this many pairs.")]
_Intervals = Annotated[bool, Option(help="Add 95% bootstrap intervals over pairs.")]
_FIGURES = {
    "auc": "AUC",
    "best_seen": "Best seen",
    "best_unseen": "Best unseen",
    "best_hm": "Best harmonic mean",
    "auc_exact": "AUC of the exact curve",
    "attribute_accuracy": "Attribute accuracy, no bias",
    "object_accuracy": "Object accuracy, no bias",
    "seen_accuracy": "Seen accuracy at the operating point",
    "unseen_accuracy": "Unseen accuracy at the operating point",
    "calibration_error": "Calibration error",
}


def _print_accuracy(result: "Evaluation") -> None:
    if result.accuracy_interval is None:
        return
    low, high = result.accuracy_interval
    kind = "new" if result.new_images >= result.accuracy_images else result.split
    print(
        f"Accuracy: {percent(result.accuracy)}% (95% interval {low:.1f} to {high:.1f}) on "
        f"{result.accuracy_images:,} {kind} images, by the {result.model} model in the "
        f"{result.world} world."
    )
    if unknown := result.accuracy_images - result.images:
        print(f"That counts {unknown:,} as wrong because the model does not know their labels.")
    print()


def _scope(result: "Evaluation | FileMetrics") -> str:
    return (
        f"top-{result.top_k}: {result.seen_images:,} seen and {result.unseen_images:,} unseen "
        f"images among {result.candidates:,} pairs. In percent:"
    )


def _figure_rows(result: "Evaluation | FileMetrics") -> list[tuple[str, str, str]]:
    spans = {name: f"{low:.1f} to {high:.1f}" for name, (low, high) in result.intervals.items()}
    return [
        (title, percent(getattr(result, name)).rjust(5), spans.get(name, ""))
        for name, title in _FIGURES.items()
        if hasattr(result, name)
    ]


def _print_pairs(result: "Evaluation") -> None:
    print(f"{result.split}, {result.world} world, {_scope(result)}")
    rows = _figure_rows(result)
    rows += [
        (f"Accuracy: {name}", percent(own["accuracy"]).rjust(5), f"{own['images']:,} images")
        for name, own in result.groups.items()
    ]
    print_table(("", "", ""), rows)
    print()


def _print_fields(result: "Evaluation") -> None:
    print("Each field alone, in percent, with chance in brackets:")
    rows = []
    for name, own in result.columns.items():
        parts = own["all"], own["seen"], own["unseen"]
        cells = (
            f"{percent(f['value'])} ({percent(f['chance'])}) of {f['images']:,}" for f in parts
        )
        rows.append((name, own["measure"], *cells))
    print_table(("column", "measure", "all images", "seen pairs", "unseen pairs"), rows)


@data_options.for_evaluating
def evaluate(
    run: options.Run,
    data: options.OtherData = None,
    split: Annotated[Literal["val", "test"], Option(help="Which images.")] = "test",
    world: Annotated[
        Literal["closed", "open"] | None,
        Option(
            help="Choose among the seen pairs and the split's own, or among all pairs. By default, "
            "open for new photos, and closed for the run's own or a benchmark."
        ),
    ] = None,
    top_k: _TopK = 1,
    as_json: options.Json = False,
    intervals: _Intervals = False,
    save_scores: Annotated[
        Path | None, Option(metavar="FILE", help="Write the scores as an .npz file.")
    ] = None,
    changes: options.Set = None,
    device: options.Device = "auto",
    *,
    data_settings: data_options.Given,
) -> None:
    """Measure a run on its held-out images, or the model that `predict` uses on new ones."""
    from pairsight.data.dataset import DataSettings
    from pairsight.model.assessment import Assessment
    from pairsight.model.held_out import held_out_data
    from pairsight.runs.folder import OWN_FILES

    if save_scores:
        check_output(save_scores, SCORES, [data, *(run / name for name in OWN_FILES)])
    model = options.open_run(run, changes, device, data_settings.get("skip_unusable"))
    source = data or (model.manifest.data_source if data_settings else None)
    images = held_out_data(model, split, source, DataSettings(**data_settings))
    world = world or ("open" if images.new_images and not images.listed_pairs else "closed")
    assessment = Assessment(model, images, split, world)
    result = assessment.evaluation(top_k, intervals)
    if save_scores:
        assessment.save_scores(save_scores)
    for note in result.notes:
        say(note)
    if as_json:
        print_json(result.to_dict())
        return
    _print_accuracy(result)
    if result.images:
        _print_pairs(result)
    _print_fields(result)
    if world == "closed" and result.images:
        say("`predict` chooses among all pairs. For its accuracy, pass --world open.")


def score(
    file: Annotated[
        Path,
        Argument(
            metavar="FILE",
            help="An .npz file with scores (images x pairs), labels (true columns) and seen (a "
            "mask over columns), and optionally candidates, pairs and images.",
        ),
    ],
    top_k: _TopK = 1,
    as_json: options.Json = False,
    intervals: _Intervals = False,
) -> None:
    """Measure saved scores, from `evaluate --save-scores` or from any other code."""
    from pairsight.metrics import score_files

    result = score_files.score(file, top_k, intervals)
    for note in result.notes:
        say(note)
    if as_json:
        print_json(result.to_dict())
        return
    print(f"At {_scope(result)}")
    print_table(("", "", ""), _figure_rows(result))
