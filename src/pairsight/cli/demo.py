"""The `demo` command."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Option

from pairsight.cli import options
from pairsight.cli.output import percent, print_table
from pairsight.core.console import printable, say
from pairsight.core.errors import InputError

_IMAGES_PER_PAIR = 28
_MARKER = ".pairsight-demo"


def demo(
    out: Annotated[Path, Option(metavar="DIR", help="For the images and the run.")] = Path(
        "pairsight-demo"
    ),
    backbone: options.Backbone = None,
) -> None:
    """Draw a small image set, train on it, and name pairs that training never saw."""
    from pairsight.data.label_tables import write_label_table
    from pairsight.data.synthetic import SHAPES, SURFACES, draw_set
    from pairsight.training.run import train

    if out.exists() and not (out / _MARKER).exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out}: already holds something else. Choose a new --out folder.")
    out.mkdir(parents=True, exist_ok=True)
    (out / _MARKER).touch()
    say(f"Drawing {len(SURFACES)} surfaces on {len(SHAPES)} shapes in {out / 'images'}.")
    write_label_table(draw_set(out / "images", _IMAGES_PER_PAIR), out / "labels.csv")
    model = train(out / "labels.csv", out / "run", "fast", backbone=backbone, overwrite=True)
    assessment = model.assess("test", "open")
    result = assessment.evaluation()

    print(
        f"\nThese images are synthetic. Each test image is named among {result.candidates} pairs:\n"
    )
    chance = percent(100 / result.candidates) + "%"
    sides = (
        ("seen in training", result.seen_images, result.seen_accuracy),
        ("unseen: never in training", result.unseen_images, result.unseen_accuracy),
    )
    rows = [(name, str(count), percent(accuracy) + "%", chance) for name, count, accuracy in sides]
    print_table(("pairs", "images", "accuracy", "chance"), rows)

    records = assessment.data.records
    unseen = [record for record, seen in zip(records, assessment.is_seen, strict=True) if not seen]
    examples = unseen[:: max(len(unseen) // 6, 1)][:6]
    # The model that predicts has since been refitted on every row, so the tested one answers.
    found = assessment.predictor.stream(record.path for record in examples)
    answers = [result.best for result in found]
    print("\nSome images of unseen pairs:\n")
    print_table(
        ("image", "truth", "prediction", "probability"),
        [
            (
                Path(r.path).name,
                " ".join(r.pair),
                f"{a.attribute} {a.object}",
                f"{a.probability:.0%}",
            )
            for r, a in zip(examples, answers, strict=True)
        ],
    )
    print(printable(f"\nFor a full account:\n\n  pairsight report {shlex.quote(str(out / 'run'))}"))
    print(
        "\nFor your own photos, list them in a table with the columns image, attribute, object:\n"
    )
    print("  pairsight train labels.csv --out runs/mine\n  pairsight predict runs/mine photo.jpg")
