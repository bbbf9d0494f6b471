"""Arguments and options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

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
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Format = Annotated[Literal["table", "csv", "jsonl"], Option("--format", help="How to print.")]
Set = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a recipe's setting. Can be repeated."),
]
Device = Annotated[str, Option(help="auto, cpu, cuda or mps.")]
Backbone = Annotated[
    str | None, Option(metavar="ID|DIR", help="A model on the Hugging Face hub, or its folder.")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what --out holds.")]
Pairs = Annotated[Path | None, Option(metavar="FILE", help="Choose only among these pairs.")]
ImageColumn = Annotated[str | None, Option(help="The column of image paths or ids.")]
AttributeColumn = Annotated[str | None, Option(help="The column of attributes.")]
ObjectColumn = Annotated[str | None, Option(help="The column of objects.")]
GroupColumn = Annotated[
    str | None, Option(help="Rows that share this column's value stay on one side of the split.")
]
Images = Annotated[
    str | None, Option(metavar="DIR", help="Where image paths start. By default, beside the table.")
]
Encoding = Annotated[str | None, Option(help="The table's encoding, if it cannot be detected.")]
SkipUnusable = Annotated[
    bool, Option("--skip-unusable", help="List the rows that cannot be used, and go on.")
]


def data_options(arguments: dict[str, Any]) -> dict[str, Any]:
    """Pick the `[data]` settings that were given out of a command's arguments."""
    columns = [f"{role}_column" for role in ("image", "attribute", "object", "group")]
    names = (*columns, "images", "encoding", "skip_unusable")
    given = {name: arguments[name] for name in names if arguments.get(name)}
    if "images" in given:
        given["images"] = str(Path(given["images"]).expanduser().absolute())
    return given


def open_run(run: Path, changes: list[str] | None, device: str) -> "Model":
    """Load a run with its --set and --device."""
    from pairsight.model.model import load
    from pairsight.recipes.resolving import parse_assignments

    return load(run, settings=parse_assignments(changes or []), device=device)
