"""The `compare` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from pairsight.cli import data_options, options
from pairsight.cli.output import print_json, print_table
from pairsight.core.console import printable, say

if TYPE_CHECKING:
    from pairsight.curation.comparison import Comparison, Figure


def _cells(figure: "Figure") -> list[str]:
    own, gap = figure.accuracy, figure.difference
    cells = [f"{figure.images:,}", f"{own.value:5.1f} ({own.low:.1f} to {own.high:.1f})"]
    if gap is None:
        return [*cells, "", "", ""]
    span = f"{gap.value:+5.1f} ({gap.low:+.1f} to {gap.high:+.1f})"
    return [*cells, span, f"{figure.gained:,} / {figure.lost:,}", figure.verdict or ""]


def _print_comparison(result: "Comparison") -> None:
    for line in result.verdicts:
        print(printable(line))
    firsts = [own.run for own in result.runs if own.model == "first"]
    kind = "held-out photos" if result.photos == "held out" else "photos"
    lines = [
        f"\nOn {result.images:,} {kind} that none of the scored models trained on, with the labels "
        f"of {result.labels_from}.",
        f"Scored the first model of {', '.join(firsts)}, as the deployed one trained on these. To "
        "compare the deployed models, give new photos with --data."
        if firsts
        else "Scored the deployed models.",
    ]
    if result.left_out:
        lines.append(f"Left out {result.left_out:,} that a model learned from, or their copies.")
    for line in [*lines, "In percent, with 95% intervals:"]:
        print(printable(line))
    rows = [("pair", own.run, *_cells(own.pair)) for own in result.runs if own.pair]
    for name in result.runs[0].fields:
        rows += [(name, own.run, *_cells(own.fields[name])) for own in result.runs]
    print_table(("", "run", "photos", "accuracy", "difference", "gained / lost", "verdict"), rows)


@data_options.for_comparing
def compare(
    runs: Annotated[
        list[Path], Argument(metavar="RUN RUN...", help="Each is set against the first.")
    ],
    data: Annotated[
        Path | None,
        Option("--data", metavar="DATA", help="New labelled photos. By default, held-out ones."),
    ] = None,
    as_json: options.Json = False,
    device: options.Device = "auto",
    *,
    data_settings: data_options.Given,
) -> None:
    """Score runs on the same photos, which none of them trained on."""
    from pairsight.curation import comparing

    result = comparing.compare(runs, data=data, device=device, **data_settings)
    for note in result.notes:
        say(note)
    if as_json:
        print_json(result.to_dict())
    else:
        _print_comparison(result)
