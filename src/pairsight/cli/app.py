"""The `pairsight` command, and how its failures are reported."""

import os
import sys
from typing import Annotated

import typer

from pairsight.cli import (
    compare,
    curate,
    data,
    demo,
    deploy,
    evaluate,
    housekeeping,
    predict,
    reproduce,
    review,
    search,
    train,
)
from pairsight.core.allocator import reuse_freed_memory
from pairsight.core.console import printable
from pairsight.core.errors import InterruptedRunError, PairsightError
from pairsight.core.version import __version__

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    *(demo.demo, train.train, evaluate.evaluate, predict.predict, train.zero_shot, train.extend),
    *(search.search, search.embed, curate.audit, curate.suggest, review.review),
    *(compare.compare, evaluate.score),
    *(deploy.report, deploy.serve, deploy.export, housekeeping.recipes, reproduce.reproduce),
):
    app.command()(command)
app.add_typer(data.app, name="data")
app.add_typer(housekeeping.cache, name="cache")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"pairsight {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Name the attribute and the object in an image, including pairs never seen in training."""
    reuse_freed_memory()


def _fail(message: str, status: int) -> None:
    print(printable(message), file=sys.stderr)
    sys.exit(status)


def main(arguments: list[str] | None = None) -> None:
    """Run a command. Failures that the user can act on exit with 2 and no traceback."""
    if hasattr(sys.stdout, "reconfigure"):
        # Windows would write a pipe in its local code page, which cannot hold every label.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        app(arguments, prog_name="pairsight")
    except InterruptedRunError as error:
        _fail(str(error), 130)
    except PairsightError as error:
        _fail(f"Error: {error}", 2)
    except OSError as error:
        place = (
            f"{os.fsdecode(error.filename)}: " if isinstance(error.filename, str | bytes) else ""
        )
        _fail(f"Error: {place}{error.strerror or error}. Check the path and the disk.", 2)
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError) and "memory" not in str(error):
            raise
        _fail(
            "Error: out of memory. Lower training.batch_size or text.block_size, "
            "or set backbone.recompute=true.",
            2,
        )
