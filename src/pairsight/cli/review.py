"""The command that has a person judge labels."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pairsight.cli import data_options, options


@data_options.for_photos
def review(
    run: options.Run,
    out: Annotated[
        Path, Option(metavar="FILE", help="The table to write, or an earlier one to go on with.")
    ],
    paths: Annotated[
        list[Path] | None,
        Argument(
            metavar="PATH",
            help="New photos, folders, or tables with an image column. By default, the audit.",
        ),
    ] = None,
    port: Annotated[int, Option(min=0, max=65535, help="0 picks a free one.")] = 8001,
    label_studio: Annotated[
        bool, Option(help="Write FILE as Label Studio tasks, and serve nothing.")
    ] = False,
    changes: options.Set = None,
    device: options.Device = "auto",
    *,
    data_settings: data_options.Given,
) -> None:
    """Accept or correct labels on a local page, which saves a table for `train`."""
    from pairsight.curation.reviewing.sitting import review as run_review

    model = options.open_run(run, changes, device)
    run_review(model, paths or (), out=out, port=port, label_studio=label_studio, **data_settings)
