"""Arguments and options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

if TYPE_CHECKING:
    from pairsight.model.model import Model

Run = Annotated[Path, Argument(metavar="RUN", help="A folder that `train` wrote.")]
Data = Annotated[
    Path,
    Argument(
        metavar="DATA",
        help="A table with image, attribute and object columns, labelled folders, or a benchmark.",
    ),
]
Paths = Annotated[
    list[Path], Argument(metavar="PATH...", help="Photos, folders, or tables with an image column.")
]
OtherData = Annotated[Path | None, Argument(metavar="[DATA]", help="By default, the run's own.")]
Json = Annotated[bool, Option("--json/--no-json", help="Print JSON.")]
Format = Annotated[Literal["table", "csv", "jsonl"], Option("--format", help="How to print.")]
Set = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a recipe's setting. Can be repeated."),
]
Device = Annotated[str, Option(help="auto, cpu, cuda or mps.")]
Backbone = Annotated[
    str | None, Option(metavar="ID|DIR", help="A model on the Hugging Face hub, or its folder.")
]
Overwrite = Annotated[bool, Option(help="Replace what --out holds.")]
Pairs = Annotated[Path | None, Option(metavar="FILE", help="Choose only among these pairs.")]


def open_run(
    run: Path, changes: list[str] | None, device: str, skip_unusable: bool | None = None
) -> "Model":
    """Load a run with its --set, --device and --skip-unusable."""
    from pairsight.model.model import load
    from pairsight.recipes.resolving import parse_assignments

    settings = parse_assignments(changes or [])
    if skip_unusable is not None:
        settings["data.skip_unusable"] = skip_unusable
    return load(run, settings=settings, device=device)
