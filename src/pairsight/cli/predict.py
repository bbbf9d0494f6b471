"""The `predict` command."""

from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from pairsight.cli import data_options, options
from pairsight.cli.options import Paths
from pairsight.cli.output import print_csv, print_json, print_table
from pairsight.cli.search import search as search
from pairsight.core.console import printable, progress, say
from pairsight.core.errors import InputError

if TYPE_CHECKING:
    from pairsight.data.photo_lists import ListedPhoto
    from pairsight.model.model import Model
    from pairsight.model.results import ImageResult


def _fill(
    model: "Model",
    paths: list[Path],
    style: str,
    least: float | None,
    out: Path | None,
    given: data_options.Given,
) -> None:
    from pairsight.data.table_files import TableFile

    if len(paths) > 1:
        raise InputError("--fill takes one table. Run it once for each.")
    # A filled table looks like any of the user's own, so none is ever replaced.
    file = TableFile("empty file", lambda header: False)
    if out is not None:
        file.check(out, paths)
    table = model.fill(paths[0], min_probability=least or 0.0, **given)
    rows = ([row[name] for name in table.header] for row in table.rows)
    if out is not None:
        file.write(out, table.header, rows)
    elif style == "jsonl":
        for row in table.rows:
            print_json(row)
    else:
        (print_csv if style == "csv" else print_table)(table.header, rows)
    for message in [*table.errors, f"Filled {table.filled:,} blank cells."]:
        say(message)
    if table.errors:
        raise typer.Exit(1)


@data_options.for_photos
def predict(
    run: options.Run,
    paths: Paths,
    top_k: Annotated[int, Option(min=1, help="How many pairs to give for each photo.")] = 1,
    pairs: options.Pairs = None,
    style: options.Format = "table",
    object_: Annotated[
        str | None, Option("--object", help="Every photo shows this object.")
    ] = None,
    attribute: Annotated[str | None, Option(help="Every photo has this attribute.")] = None,
    min_probability: Annotated[
        float | None, Option(min=0, max=1, help="Answer 'unsure' below this probability.")
    ] = None,
    fill: Annotated[
        bool, Option(help="Print the table with its blank labels filled, given the other cells.")
    ] = False,
    changes: options.Set = None,
    device: options.Device = "auto",
    *,
    target_accuracy: Annotated[
        float | None,
        Option(metavar="P", help="Answer 'unsure' unless this share, such as 0.95, will be right."),
    ] = None,
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help="Write one row a photo (.csv, .xlsx) or Label Studio's .json."),
    ] = None,
    cache: Annotated[bool, Option(help="Keep the photos' features, and reuse kept ones.")] = True,
    data_settings: data_options.Given,
) -> None:
    """Name the attribute and the object in photos. Exits with 1 if any cannot be read."""
    from pairsight.cli.predictions import PREDICTIONS, Columns
    from pairsight.curation.label_studio import check_tasks_output, write_tasks
    from pairsight.data.dataset import DataSettings
    from pairsight.data.photo_lists import PhotoList

    if fill and (pairs or attribute or object_ or top_k > 1 or target_accuracy is not None):
        raise InputError(
            "--fill reads what is known from the table. Leave out --pairs, --attribute, --object, "
            "--top-k and --target-accuracy."
        )
    model = options.open_run(run, changes, device)
    if fill:
        return _fill(model, paths, style, min_probability, out, data_settings)
    as_tasks = out is not None and out.suffix.lower() == ".json"
    if out is not None:
        check = check_tasks_output if as_tasks else PREDICTIONS.check
        check(out, [*paths, pairs, model.manifest.data_source])
    photos = PhotoList(paths, DataSettings(**data_settings))
    predictor = model.predictor(pairs, attribute, object_, encoding=data_settings.get("encoding"))
    promise = None if target_accuracy is None else predictor.promise(target_accuracy)
    for line in promise.describe() if promise else ():
        say(line)
    waiting: deque[ListedPhoto] = deque()
    counts: Counter[str] = Counter()

    def sent() -> Iterator[str]:
        for photo in photos:
            waiting.append(photo)
            yield photo.path

    def results(
        advance: Callable[[int], None] = lambda count: None,
    ) -> Iterator[tuple["ListedPhoto", "ImageResult"]]:
        for result in predictor.stream(sent(), top_k, min_probability, promise, cache):
            photo = waiting.popleft()
            result = replace(result, image=photo.name, error=photo.error or result.error)
            if result.error is not None:
                say(f"{photo.path or photo.name}: {result.error}")
            counts.update(photos=1, failed=result.error is not None)
            counts.update(unsure=bool(result.unsure), unfamiliar=bool(result.unfamiliar))
            advance(1)
            yield photo, result

    marks = promise is not None or min_probability is not None
    columns = Columns(model.layout, photos.columns, marks, promise is not None)
    if out is None:
        printers = {"jsonl": columns.print_lines, "csv": columns.print_csv}
        printers.get(style, columns.print_table)(results())
    elif as_tasks:
        with progress("Photos", None) as advance:
            located = (replace(result, image=photo.path) for photo, result in results(advance))
            tasks = write_tasks(out, model.layout, model.vocabularies, located, run.name)
        print(printable("\n".join(tasks.describe())))
    else:
        with progress("Photos", None) as advance:
            columns.write(out, results(advance), min(top_k, int(predictor.allowed.sum())))
        print(printable(f"Wrote {counts['photos']:,} rows to {out}."))
    if promise is not None:
        read = counts["photos"] - counts["failed"]
        say(f"The pair was answered for {read - counts['unsure']:,} of {read:,} photos.")
    if counts["unfamiliar"]:
        say(f"{counts['unfamiliar']:,} photo(s) are unlike the training photos: see `unfamiliar`.")
    if counts["failed"]:
        raise typer.Exit(1)
