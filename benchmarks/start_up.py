"""How soon the command line answers."""

import subprocess
import sys
from collections.abc import Iterator

from benchmarks.measuring import Inputs, against, seconds


def help_time(_: Inputs) -> Iterator[str]:
    """Time `--help` beside an idle interpreter and an import of torch."""

    def python(*arguments: str) -> float:
        return seconds(lambda: subprocess.run([sys.executable, *arguments], capture_output=True), 3)

    yield f"floor {python('-c', 'pass'):.2f} s, torch alone {python('-c', 'import torch'):.2f} s"
    yield f"seconds {against(python('-m', 'pairsight', '--help'), most=0.5)}"
