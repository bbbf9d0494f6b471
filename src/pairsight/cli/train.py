"""Commands that make a run."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from pairsight.cli import data_options, options
from pairsight.cli.output import percent, print_table
from pairsight.core.console import is_first_process, printable, say

if TYPE_CHECKING:
    from pairsight.model.model import Model

Out = Annotated[Path, Option(metavar="RUN", help="The run folder to write.")]


def _print_estimate(model: "Model") -> None:
    if (estimate := model.manifest.estimate) is not None:
        print(
            f"Expected accuracy on new photos, by {estimate.source} on {estimate.images:,} images, "
            f"if {estimate.unseen_share:.0%} show an unseen pair:"
        )
        figures = [*estimate.figures.items(), *estimate.fields.items()]
        print_table(("", "", ""), (("", name, str(figure)) for name, figure in figures))
    if not model.is_refitted and model.recipe.method["name"] == "blend":
        say("The model has learned from the training split alone. --refit learns from every row.")


@data_options.for_splitting
def train(
    data: options.Data,
    out: Out,
    recipe: Annotated[
        str | None, Option(metavar="NAME|FILE", help="See `pairsight recipes`. [default: default]")
    ] = None,
    backbone: options.Backbone = None,
    seed: Annotated[int | None, Option(help="Equal seeds give equal results.")] = None,
    epochs: Annotated[int | None, Option(help="In place of the recipe's.")] = None,
    changes: options.Set = None,
    resume: Annotated[bool, Option(help="Go on from the last checkpoint.")] = False,
    overwrite: options.Overwrite = False,
    refit: Annotated[
        bool | None,
        Option(
            help="Then train a second model on all rows, for `predict`. "
            "`default`, `fast` and `best` do, unless the data gives a split."
        ),
    ] = None,
    *,
    data_settings: data_options.Given,
) -> None:
    """Train a model on labelled images."""
    from pairsight.recipes.resolving import parse_assignments
    from pairsight.training.run import train as run_training

    model = run_training(
        data,
        out,
        recipe,
        backbone=backbone,
        seed=seed,
        epochs=epochs,
        settings=parse_assignments(changes or []),
        resume=resume,
        overwrite=overwrite,
        refit=refit,
        **data_settings,
    )
    if is_first_process():
        history, run = model.folder.read_history(), shlex.quote(str(out))
        if model.manifest.best_epoch:
            kept = history[model.manifest.best_epoch - 1]["validation"]
            figures = model.manifest.mixed_validation or kept
            names = {"auc": "AUC", "best_seen": "best seen", "best_unseen": "best unseen"}
            names = {"fields": "mean of the fields"} if "fields" in figures else names
            print("Validation: " + ", ".join(f"{names[k]} {percent(figures[k])}" for k in names))
        split = "" if model.folder.read_images(model.manifest).part("test") else " --split val"
        _print_estimate(model)
        say(f"Next:\n  pairsight evaluate {run} --world open{split}")
        say(f"  pairsight audit {run} --out audit.csv")
        say(f"  pairsight report {run}\n  pairsight predict {run} PHOTO")


def zero_shot(
    attributes: Annotated[Path, Option(metavar="FILE", help="One attribute on each line.")],
    objects: Annotated[Path, Option(metavar="FILE", help="One object on each line.")],
    out: Out,
    backbone: options.Backbone = None,
    overwrite: options.Overwrite = False,
    templates: Annotated[
        list[str] | None,
        Option(
            "--template",
            metavar="TEXT",
            help="A prompt with {attribute} and {object} in it. Can be repeated.",
        ),
    ] = None,
    names: Annotated[
        Path | None,
        Option(metavar="FILE", help="A table with a row for each name of a label: label, name."),
    ] = None,
    pairs: options.Pairs = None,
    changes: options.Set = None,
    encoding: data_options.Encoding = None,
) -> None:
    """Make a run from two word lists with SigLIP 2 or CLIP, with no training."""
    from pairsight.recipes.resolving import parse_assignments
    from pairsight.training.zero_shot import zero_shot as make_run

    vocabulary = make_run(
        attributes,
        objects,
        out,
        backbone=backbone,
        overwrite=overwrite,
        templates=templates or None,
        names=names,
        pairs=pairs,
        encoding=encoding,
        settings=parse_assignments(changes or []),
    ).vocabulary
    print(
        f"{out} names {len(vocabulary.attributes)} attributes x {len(vocabulary.objects)} objects."
    )
    say("Its probabilities are the backbone's own: with no labels they are not calibrated.")


@data_options.for_evaluating
def extend(
    run: options.Run,
    out: Out,
    attributes: Annotated[
        Path | None, Option(metavar="FILE", help="One new attribute on each line.")
    ] = None,
    objects: Annotated[
        Path | None, Option(metavar="FILE", help="One new object on each line.")
    ] = None,
    examples: Annotated[
        Path | None, Option(metavar="DATA", help="A few labelled photos of each new word.")
    ] = None,
    column: Annotated[
        str | None, Option(help="The attribute column that gains the words, of several.")
    ] = None,
    overwrite: options.Overwrite = False,
    changes: options.Set = None,
    device: options.Device = "auto",
    *,
    data_settings: data_options.Given,
) -> None:
    """Add words to a run, by name or from a few photos each, without training it again."""
    from pairsight.recipes.resolving import parse_assignments
    from pairsight.training.extending import extend as add_words

    model = add_words(
        run,
        out,
        attributes=attributes,
        objects=objects,
        examples=examples,
        column=column,
        overwrite=overwrite,
        settings=parse_assignments(changes or []),
        device=device,
        **data_settings,
    )
    count = sum(len(vocabulary.attributes) for vocabulary in model.vocabularies)
    print(printable(f"{out} names {count} attributes x {len(model.vocabulary.objects)} objects."))
