"""A review from start to finish."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pairsight.core.console import say
from pairsight.core.errors import InputError
from pairsight.core.outputs import PathLike
from pairsight.curation.label_studio import check_tasks_output, write_proposals
from pairsight.curation.reviewing.desk import Desk
from pairsight.curation.reviewing.ledger import (
    Ledger,
    check_table_output,
    log_of,
    rows_digest,
    sole_reviewer,
)
from pairsight.curation.reviewing.listing import Listing, audited_photos, new_photos
from pairsight.curation.reviewing.run_rows import carried_options, run_rows
from pairsight.curation.reviewing.server import ReviewServer
from pairsight.curation.reviewing.table import NextTable
from pairsight.curation.reviewing.words import Fields
from pairsight.data.dataset import DataSettings, Record
from pairsight.model.model import Model, load
from pairsight.runs.folder import OWN_FILES


@dataclass(frozen=True)
class Reviewed:
    """Where a review stands when it ends."""

    path: Path
    counts: dict[str, int]
    """How many of the listed photos are open, accepted, kept, corrected and left out."""


def _listing(
    model: Model, paths: list[Path], settings: DataSettings, rows: list[Record]
) -> Listing:
    if paths:
        return new_photos(model, paths, settings, rows)
    if not rows:
        raise InputError(
            f"{model.folder.path}: was made without data, so it has no labels to audit. "
            "Name some photos after the run."
        )
    return audited_photos(model)


def _write_tasks(model: Model, paths: list[Path], settings: DataSettings, out: Path) -> Reviewed:
    has_rows = model.manifest.data_source is not None
    rows = model.folder.read_images(model.manifest).records if has_rows else []
    proposals, _ = _listing(model, paths, settings, rows)
    proposals.sort(key=lambda proposal: proposal.certainty)
    name = model.folder.path.resolve().name
    for line in write_proposals(out, model.layout, model.vocabularies, proposals, name).describe():
        say(line)
    return Reviewed(out, {"open": len(proposals)})


def _open_desk(model: Model, paths: list[Path], settings: DataSettings, out: Path) -> Desk:
    rows, layout = run_rows(model), model.layout
    words = [*(own.attributes for own in model.vocabularies), model.vocabulary.objects]
    table, digest = NextTable(out, layout, rows), rows_digest(rows, len(words))
    # The ledger refuses before the slow scoring, and writes only once there are photos to show.
    ledger = Ledger(out, table, digest)
    proposals, notes = _listing(model, paths, settings, rows)
    ledger.begin()
    if table.decisions:
        say(f"Going on from the {len(table.decisions):,} decisions in {log_of(out)}.")
    options = carried_options(model, rows)
    return Desk(proposals, Fields(layout, words), ledger, not paths, notes, options)


def review(
    run: Model | PathLike,
    paths: PathLike | Iterable[PathLike] = (),
    *,
    out: PathLike,
    port: int = 8001,
    label_studio: bool = False,
    **data_settings: Any,
) -> Reviewed:
    """Serve a page on which to accept or correct labels, until Ctrl-C.

    Args:
        run: A model, or its folder.
        paths: New photos, as files, folders or tables. Without any, the run's audit is reviewed.
        out: The CSV file that holds the run's rows as corrected, and the new photos that were
            decided. If an earlier review wrote it, that review goes on.
        port: The port on 127.0.0.1. 0 picks a free one.
        label_studio: Write `out` as Label Studio tasks, with their config, and serve nothing.
        data_settings: How to read tables of photos: `image_column`, `images` and `encoding`.
    """
    model, path = run if isinstance(run, Model) else load(run), Path(out).expanduser()
    places = [Path(p) for p in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    settings = DataSettings(**data_settings)
    own = [model.folder.path / name for name in OWN_FILES]
    inputs: list[PathLike | None] = [model.manifest.data_source, *places, *own]
    if label_studio:
        check_tasks_output(path, inputs)
        return _write_tasks(model, places, settings, path)
    check_table_output(path, inputs)
    path = path.resolve() if path.is_symlink() else path
    with sole_reviewer(path), ReviewServer(port) as server:
        desk = server.desk = _open_desk(model, places, settings, path)
        with suppress(KeyboardInterrupt):
            say(f"Reviewing {len(desk.proposals):,} photos on {server.address} until Ctrl-C.")
            say(f"Each decision is saved to {path}. To train on it:\n  {desk.train_command}")
            server.serve_forever()
        desk.close()
    counts = desk.counts()
    say(", ".join(f"{count:,} {status}" for status, count in counts.items()) + ".")
    say(f"Next:\n  {desk.train_command}")
    return Reviewed(path, counts)
