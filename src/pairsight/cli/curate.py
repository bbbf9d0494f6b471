"""Commands that say which labels to check, and which photos to label."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from pairsight.cli import data_options, options
from pairsight.cli.listed import readable_paths
from pairsight.cli.output import print_csv, print_json, print_table
from pairsight.core.console import printable, say

if TYPE_CHECKING:
    from pairsight.curation.auditing import Audit

_SHOWN = 10
Table = Annotated[Path | None, Option(metavar="FILE", help="A .csv or .xlsx file to write.")]


def _print_audit(found: "Audit") -> None:
    from pairsight.curation.auditing import label_cells

    print(
        f"About {found.expected_wrong:,.0f} of {len(found.rows):,} rows look wrong. A mistake that "
        "many rows share does not show. The most suspect:"
    )
    rows = (
        [
            row.record.path,
            *(" ".join(label_cells(own, found.layout)) for own in (row.record, row.likelier)),
            f"{row.suspicion:.0%}",
        ]
        for row in found.rows[:_SHOWN]
    )
    print_table(("image", "labelled", "likelier", "suspicion"), rows)
    print(f"\nSets of near-duplicates: {len(found.duplicates):,}")
    for same in found.duplicates[:_SHOWN]:
        differ = len({(record.values, record.object) for record in same}) > 1
        more = f" and {len(same) - 3:,} more" * (len(same) > 3) + " (labels differ)" * differ
        print(printable(f"  {', '.join(record.path for record in same[:3])}{more}"))
    print(f"\nLabels that look like synonyms: {len(found.synonyms):,}")
    for own in found.synonyms:
        print(printable(f"  {own.column}: {own.names[0]!r} and {own.names[1]!r}, as {own.reason}"))
    if found.too_rare:
        print(printable(f"\nLabels with too few photos to check: {', '.join(found.too_rare)}"))


def audit(
    run: options.Run,
    out: Table = None,
    as_json: options.Json = False,
    changes: options.Set = None,
    device: options.Device = "auto",
) -> None:
    """Rank a run's rows by how likely their labels are to be wrong."""
    from pairsight.curation.auditing import audit as run_audit

    found = run_audit(options.open_run(run, changes, device), out)
    if as_json:
        summary: dict[str, object] = {
            "images": len(found.rows),
            "expected_wrong": found.expected_wrong,
        }
        summary |= {"too_rare": found.too_rare}
        duplicates = [[record.path for record in same] for same in found.duplicates]
        return print_json(
            summary | {"near_duplicates": duplicates, "synonyms": list(map(asdict, found.synonyms))}
        )
    _print_audit(found)
    say(f"\nEvery row is in {out}." if out else "\nPass --out FILE for every row.")
    say(f"To correct them: pairsight review {shlex.quote(str(run))} --out reviewed.csv")


@data_options.for_photos
def suggest(
    run: options.Run,
    paths: options.Paths,
    top_k: Annotated[int, Option(min=1, help="How many photos to pick.")] = 50,
    out: Table = None,
    style: options.Format = "table",
    changes: options.Set = None,
    device: options.Device = "auto",
    *,
    data_settings: data_options.Given,
) -> None:
    """Pick the unlabelled photos that are most worth labelling."""
    from pairsight.curation import suggesting
    from pairsight.data.table_files import cell_text

    errors: list[str] = []
    if out is not None:
        suggesting.check_suggestions_file(out, paths)
    model = options.open_run(run, changes, device)
    found = suggesting.suggest(model, readable_paths(paths, data_settings, errors), top_k, out)
    for error in errors + found.errors:
        say(error)
    if found.copies:
        say(f"Passed over {found.copies:,} photos that are labelled already, or are copies.")
    if out is not None:
        print(printable(f"Listed {len(found.photos):,} photos in {out}."))
        words = (shlex.quote(str(path)) for path in (run, out))
        say(f"To label them: pairsight review {' '.join(words)} --out reviewed.csv")
    elif style == "jsonl":
        for row in found.rows():
            print_json(dict(zip(suggesting.HEADER, row, strict=True)))
    else:
        rows = (list(map(cell_text, row)) for row in found.rows())
        (print_csv if style == "csv" else print_table)(suggesting.HEADER, rows)
    if errors or found.errors:
        raise typer.Exit(1)
