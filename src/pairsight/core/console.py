"""Messages and progress bars. Both go to standard error, leaving standard output to results."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

_SECONDS_BETWEEN_LOG_LINES = 30
_ESCAPES = {code: f"\\x{code:02x}" for code in [*range(9), *range(11, 32), *range(0x7F, 0xA0)]}


def printable(text: str) -> str:
    """Escape control characters, so that a label or file name cannot drive the terminal."""
    return text.translate(_ESCAPES).encode("utf-8", "backslashreplace").decode()


def is_first_process() -> bool:
    """Whether this is the only process, or the first of those that a launcher started."""
    return os.environ.get("RANK", "0") == "0"


def _is_silent() -> bool:
    return not is_first_process() or os.environ.get("PAIRSIGHT_QUIET") == "1"


def say(message: str) -> None:
    """Tell the user something. Of several processes, only the first speaks."""
    if not _is_silent():
        print(printable(message), file=sys.stderr, flush=True)


def duration(seconds: float) -> str:
    """Spell a time the way a person would estimate it."""
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def size_text(size: float) -> str:
    """Spell a number of bytes."""
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"


@contextmanager
def progress(label: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances a bar or, with no terminal, writes occasional lines."""
    if sys.stderr.isatty() and not _is_silent():
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(),
        )
        console = Console(stderr=True)
        with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(printable(label), total=total)
            yield lambda count: bar.advance(task, count)
        return

    started = last_line = time.monotonic()
    done = 0

    def advance(count: int) -> None:
        nonlocal done, last_line
        done += count
        now = time.monotonic()
        if done and now - last_line >= _SECONDS_BETWEEN_LOG_LINES:
            last_line = now
            left = (
                f"/{total}, {duration((now - started) * (total / done - 1))} left" if total else ""
            )
            say(f"{label}: {done}{left}")

    yield advance
