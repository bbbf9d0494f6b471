"""Running every row of a table over several seeds."""

import hashlib
import json
import statistics
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from pairsight.core.console import duration, say
from pairsight.core.errors import InputError, InterruptedRunError, PairsightError, first_line
from pairsight.core.files import write_json
from pairsight.data.sources import read_data
from pairsight.data.verification import add_digests
from pairsight.experiments.grid import Grid, load_grid, recipe_for
from pairsight.experiments.probes import PROBES, probe_spaces
from pairsight.experiments.published import benchmark_name, published_figures
from pairsight.inference.assessment import Assessment
from pairsight.inference.model import load
from pairsight.inference.recipe import Recipe
from pairsight.inference.recipe_files import Overrides, flattened, load_recipe
from pairsight.inference.run_folder import MANIFEST, RunFolder
from pairsight.metrics import Metrics
from pairsight.training.run import train

_TOP_K = {"auc_top2": 2, "auc_top3": 3}


@dataclass
class RowResult:
    """A row's figures by keys like "closed.auc": ours for each seed, and the paper's."""

    label: str
    seeds: list[dict[str, float]] = field(default_factory=list)
    published: dict[str, float] = field(default_factory=dict)
    failure: str | None = None

    def values(self, key: str) -> list[float]:
        """Return one figure for each seed that has it."""
        return [figures[key] for figures in self.seeds if figures.get(key) is not None]


@dataclass(frozen=True)
class TableResult:
    """A finished table."""

    name: str
    grid: Grid
    rows: list[RowResult]
    notes: list[str]


@dataclass(frozen=True)
class _Job:
    """One seed of one row. Rows that differ only in scoring share a run folder."""

    recipe: Recipe
    scoring: dict[str, Any]
    folder: RunFolder

    @property
    def seconds(self) -> float | None:
        manifest = self.folder.read_manifest() if self.folder.has(MANIFEST) else None
        return manifest.seconds if manifest and manifest.status == "finished" else None


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:10]


def _jobs(recipe: str, overrides: Overrides, seeds: int, data_key: str, out: Path) -> list[_Job]:
    method = load_recipe(recipe, overrides).method_type
    names = {spelling for name in method.scoring_settings for spelling in (name, f"method.{name}")}
    scoring = {key: value for key, value in overrides.items() if key in names}
    trained = load_recipe(recipe, {k: v for k, v in overrides.items() if k not in names})
    identity = trained.model_dump(mode="json", exclude={"description", "origin", "seed"})
    name = f"{method.__name__.lower()}-{_digest([identity, data_key])}"
    return [
        _Job(
            load_recipe(trained, {"seed": seed}),
            scoring,
            RunFolder(out / "runs" / name / str(seed)),
        )
        for seed in range(seeds)
    ]


def _announce(plans: list[list[_Job]]) -> None:
    jobs = {job.folder.path: job for jobs in plans for job in jobs}.values()
    waiting = [job for job in jobs if job.seconds is None]
    pace: dict[Path, list[float]] = {}
    for job in jobs:
        if job.seconds is not None:
            pace.setdefault(job.folder.path.parent, []).append(job.seconds)
    timed = [
        statistics.mean(pace[j.folder.path.parent]) for j in waiting if j.folder.path.parent in pace
    ]
    epochs = sum(job.recipe.training.epochs for job in waiting)
    line = f"{len(jobs) - len(waiting)} of {len(jobs)} runs are finished."
    if waiting:
        line += f" The rest take up to {epochs:,} epochs in all."
    if timed:
        line += f" Going by their other seeds, {len(timed)} of them take {duration(sum(timed))}."
    say(line)


def _figures(job: _Job, data: Path, grid: Grid) -> dict[str, float]:
    probes = bool(set(grid.figures) & set(PROBES))
    key = _digest([grid.split, grid.worlds, job.scoring, grid.figures])
    path = job.folder.path / f"figures-{key}.json"
    if job.seconds is None:
        train(data, job.folder.path, job.recipe, resume=True)
    elif path.exists():
        return dict(json.loads(path.read_text(encoding="utf-8")))
    model = load(job.folder.path, settings=job.scoring, device=job.recipe.training.device)
    first = model.assess(grid.split, grid.worlds[0])
    figures = {"seconds": model.manifest.seconds}
    probed = probe_spaces(first) if probes else {}
    for world in grid.worlds:
        assessment = Assessment(model, first.data, grid.split, world, first.images)
        metrics = assessment.metrics()
        for name in set(grid.figures) & set(_TOP_K):
            figures[f"{world}.{name}"] = assessment.metrics(_TOP_K[name]).auc or 0.0
        figures |= {
            f"{world}.{name}": value for name, value in (metrics.to_dict() | probed).items()
        }
    write_json(path, figures)
    return figures


def _recipe_notes(plans: list[list[_Job]], overrides: Overrides) -> list[str]:
    recipes = [jobs[0].recipe for jobs in plans if jobs]
    notes = [f"Backbone: {', '.join(sorted({recipe.backbone.name for recipe in recipes}))}."]
    words = {source for recipe in recipes for source in recipe.text.words}
    if models := sorted(source for source in words if not Path(source).expanduser().is_file()):
        notes.append(f"{', '.join(models)} stands in for word vectors.")
    if overrides:
        notes.append(
            "Changed, where a row does not set it: "
            + ", ".join(f"{k} = {v}" for k, v in overrides.items())
            + "."
        )
    return notes


def reproduce(
    table: str, data: Path, out: Path, seeds: int = 3, overrides: Overrides | None = None
) -> TableResult:
    """Train and evaluate whatever `out` lacks. A row that fails says why, and the rest go on."""
    grid, path = load_grid(table)
    measured = (
        [entry.name for entry in fields(Metrics) if entry.type == float | None]
        + PROBES
        + list(_TOP_K)
    )
    if unknown := set(grid.figures) - set(measured):
        raise InputError(
            f"{path}: no figure is called {unknown.pop()!r}. Use {', '.join(measured)}."
        )
    overrides = overrides or {}
    reading = {
        k: v for k, v in {**overrides, **flattened(grid.set)}.items() if k.startswith("data.")
    }
    dataset = add_digests(read_data(data, load_recipe("linear", reading).data))
    dataset.require_usable(bool(reading.get("data.skip_unusable")))
    data_key = _digest(
        sorted((r.digest.hex(), *r.pair, r.split or "", r.group or "") for r in dataset.records)
    )
    benchmark = benchmark_name(dataset)
    source, published = published_figures(grid.published, benchmark)

    results: list[RowResult] = []
    plans: list[list[_Job]] = []
    for row in grid.rows + grid.sweep_rows():
        results.append(
            RowResult(row.label, published=published.get(row.published or row.label, {}))
        )
        plans.append([])
        if row.recipe is None:
            results[-1].label += " (not implemented)"
            continue
        try:
            recipe = recipe_for(row.recipe, benchmark, path.parent)
            count = min(seeds, row.seeds or seeds)
            plans[-1] = _jobs(recipe, {**overrides, **grid.overrides(row)}, count, data_key, out)
        except InputError as error:
            results[-1].failure = str(error)
            continue
        chosen = plans[-1][0].recipe
        if chosen.method_type.needs(chosen.method_settings).candidates:
            results[-1].label += " (given the candidates)"
    _announce(plans)
    for result, jobs in zip(results, plans, strict=True):
        try:
            for job in jobs:
                say(f"{result.label}, seed {job.recipe.seed}.")
                result.seeds.append(_figures(job, data, grid))
        except InterruptedRunError as error:
            raise InterruptedRunError(
                "Stopped and saved. Run the same command to go on."
            ) from error
        except PairsightError as error:
            result.failure = str(error)
        except Exception as error:  # Such as a lack of memory, or a fault in a user's method.
            result.failure = f"{type(error).__name__}: {first_line(error)}."
        if result.failure:
            say(f"{result.label} cannot run: {result.failure}")
    notes = [*grid.notes, *_recipe_notes(plans, overrides)]
    notes += [f"Paper: {source}."] if source else []
    name = Path(table).stem if Path(table).is_file() else table.replace("/", "-")
    return TableResult(name, grid, results, notes)
