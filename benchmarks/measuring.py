"""Timing, memory, and the outside data that some benchmarks need."""

import os
import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

CGQA_SEEN = 5592


@dataclass(frozen=True)
class Inputs:
    """A scratch folder, and the data that the user pointed to."""

    scratch: Path
    given_ut_zappos: Path | None
    given_cgqa_pairs: Path | None
    given_table: Path | None
    recipe: str = "default"
    settings: dict[str, Any] = field(default_factory=dict)
    other_photos: Sequence[Path] = ()

    @property
    def table(self) -> Path:
        """A table of labelled photos, with a split column."""
        return self.given_table or sys.exit("Skipped a benchmark that needs --table.")

    @property
    def ut_zappos(self) -> Path:
        """The UT-Zappos folder."""
        return self.given_ut_zappos or sys.exit("Skipped a benchmark that needs --ut-zappos.")

    def cgqa(self) -> tuple[Any, Any]:
        """Return C-GQA's vocabulary, and all of its listed pairs."""
        from pairsight.core.vocabulary import Vocabulary

        path = self.given_cgqa_pairs or sys.exit("Skipped a benchmark that needs --cgqa-pairs.")
        pairs = [(a, o) for a, o in map(str.split, path.read_text().splitlines())]
        vocabulary = Vocabulary.from_pairs(pairs[:CGQA_SEEN], pairs)
        return vocabulary, vocabulary.encode(pairs)

    def first_model(self, rows: Any, name: str = "run", **options: Any) -> Any:
        """Train only the model that the run's own test split measures: no refit, and no folds."""
        import pairsight

        options["settings"] = {"training.folds": 0} | options.get("settings", {})
        return pairsight.train(rows, self.scratch / name, overwrite=True, refit=False, **options)

    def use_empty_cache(self) -> None:
        """Point the feature cache at a new folder."""
        os.environ["PAIRSIGHT_CACHE"] = str(self.scratch / f"cache-{time.monotonic_ns()}")


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """Return the median time of some work."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return sorted(times)[len(times) // 2]


def matrix_peak() -> float:
    """Return the best rate of a float32 matrix product, in GFLOP/s."""
    import torch

    square, result = torch.randn(2048, 2048), torch.empty(2048, 2048)
    return (
        2
        * 2048**3
        / 1e9
        / min(seconds(lambda: torch.mm(square, square, out=result)) for _ in range(10))
    )


def peak_gigabytes() -> float:
    """Return the most memory that this process has held."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def against(value: float, *, most: float | None = None, least: float | None = None) -> str:
    """Spell a figure beside its target."""
    met = value <= most if most is not None else value >= (least or 0)
    target = f"at most {most}" if most is not None else f"at least {least}"
    return f"{value:.2f} (target {target}: {'met' if met else 'MISSED'})"


def spreads(figures: dict[str, list[float]]) -> Iterator[str]:
    """Spell each figure's mean and standard deviation over seeds."""
    for name, values in figures.items():
        if len(values) > 1:
            yield f"{name}: {statistics.mean(values):.1f} ± {statistics.stdev(values):.1f}"
        else:
            yield f"{name}: {f'{values[0]:.1f}, from one seed' if values else 'no seed gave any'}"
