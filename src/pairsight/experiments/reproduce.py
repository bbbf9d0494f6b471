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
from pairsight.core.settings import Fact
from pairsight.data.dataset import Dataset
from pairsight.data.sources import read_data
from pairsight.data.verification import add_digests
from pairsight.experiments.grid import Grid, load_grid, recipe_for
from pairsight.experiments.probes import PROBES, probe_spaces
from pairsight.experiments.published import benchmark_name, figures_for_row
from pairsight.methods.registry import code_digest
from pairsight.metrics import Metrics
from pairsight.model.assessment import Assessment
from pairsight.model.model import load
from pairsight.recipes.resolving import Overrides, flattened, load_recipe
from pairsight.recipes.schema import Recipe
from pairsight.runs.folder import MANIFEST, RunFolder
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
    # Leaving defaults out keeps a release's new settings from orphaning finished runs.
    ignored: dict[str, Any] = dict.fromkeys(["description", "origin", "seed"], True)
    ignored["training"] = {"tracker"}
    identity = trained.model_dump(mode="json", exclude=ignored, exclude_defaults=True)
    if not identity.get("training"):  # As it is when the tracker is not set either.
        identity.pop("training", None)
    identity["method"] = trained.method_settings.model_dump(mode="json", exclude_defaults=True)
    identity["method"]["name"] = trained.method["name"]
    if code := code_digest(trained.method["name"]):
        identity["code"] = code
    name = f"{method.__name__.lower()}-{_digest([identity, data_key])}"
    return [
        _Job(
            load_recipe(trained, {"seed": seed}),
            scoring,
            RunFolder(out / "runs" / name / str(seed)),
        )
        for seed in range(seeds)
    ]


def _distinct(plans: list[list[_Job]]) -> list[_Job]:
    return list({job.folder.path: job for jobs in plans for job in jobs}.values())


def _passes(recipe: Recipe, epochs: int, data: Dataset) -> int:
    """Count the training images of some epochs. Rows that are not yet split all count."""
    images = sum(record.split in (None, "train") for record in data.records)
    return epochs * (images + (len(data.records) if recipe.training.refit else 0))


def _runs_backbone(recipe: Recipe) -> bool:
    return recipe.backbone.tune not in ("none", "auto") or recipe.backbone.augmentation != "none"


def _workload(waiting: list[_Job], data: Dataset) -> list[str]:
    """Bound the work from the recipes alone, so that no model has to be loaded."""
    recipes = [job.recipe for job in waiting]
    epochs = sum(recipe.training.epochs for recipe in recipes)
    passes = [_passes(recipe, recipe.training.epochs, data) for recipe in recipes]
    slow = sum(n for n, recipe in zip(passes, recipes, strict=True) if _runs_backbone(recipe))
    share = f"{slow:,} of them through a backbone" if slow else "all on cached features"
    lines = [
        f"The rest take up to {epochs:,} epochs in all: {sum(passes):,} image passes, {share}."
    ]
    cached = {
        recipe.backbone.model_dump_json(
            include=set(recipe.backbone.keys_with(Fact.DECIDES_FEATURES))
        )
        for recipe in recipes
        if recipe.backbone.tune in ("none", "auto") or recipe.backbone.tuned_blocks
    }
    if cached:
        each = f" for each of {len(cached)} backbone settings" if len(cached) > 1 else ""
        lines.append(f"Up to {len(data.records):,} images need features{each}, unless cached.")
    return lines


def _pace(job: _Job, data: Dataset) -> tuple[float, float] | None:
    """Return a finished run's seconds in all and per image pass, less the one-off extraction."""
    try:
        history = job.folder.read_history()
    except InputError:  # An estimate is no reason to stop a table.
        return None
    if not history or not (passes := _passes(job.recipe, len(history), data)):
        return None
    # The history leaves out a refit.
    seconds = (job.seconds if job.recipe.training.refit else None) or history[-1]["seconds"]
    return seconds, seconds / passes


def _time_left(waiting: list[_Job], finished: list[_Job], data: Dataset) -> list[str]:
    """Time runs by their other seeds or, failing that, by rows that use the backbone alike."""

    def kind(recipe: Recipe) -> object:
        return recipe.backbone if _runs_backbone(recipe) else None

    paces = [(job, pace) for job in finished if (pace := _pace(job, data))]
    timed, guessed = [], []
    for job in waiting:
        row, recipe = job.folder.path.parent, job.recipe
        if seeds := [seconds for done, (seconds, _) in paces if done.folder.path.parent == row]:
            timed.append(statistics.mean(seeds))
        elif rates := [rate for done, (_, rate) in paces if kind(done.recipe) == kind(recipe)]:
            passes = _passes(recipe, recipe.training.epochs, data)
            guessed.append((passes * min(rates), passes * max(rates)))
    lines = []
    if timed:
        lines.append(
            f"Going by their other seeds, {len(timed)} of them take {duration(sum(timed))}."
        )
    if guessed:
        span = " to ".join(dict.fromkeys(duration(sum(end)) for end in zip(*guessed, strict=True)))
        lines.append(
            f"At the pace of other rows, a rough guide, {len(guessed)} of them take {span} "
            "if none stops early."
        )
    if untimed := len(waiting) - len(timed) - len(guessed):
        lines.append(f"The time of {untimed} of them is unknown until a similar run finishes.")
    return lines


def _announce(plans: list[list[_Job]], data: Dataset, first: bool = False) -> None:
    jobs = _distinct(plans)
    finished: list[_Job] = []
    waiting: list[_Job] = []
    for job in jobs:
        (waiting if job.seconds is None else finished).append(job)
    lines = [f"{len(finished)} of {len(jobs)} runs are finished."]
    if waiting:
        lines += _workload(waiting, data) if first else [f"That leaves {len(waiting)}."]
        lines += _time_left(waiting, finished, data)
    say(" ".join(lines))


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


def _recipe_notes(plans: list[list[_Job]]) -> list[str]:
    # A finished run may have fallen back to another backbone than it asked for.
    recipes = [
        job.folder.read_recipe() if job.recipe.fallback and job.seconds is not None else job.recipe
        for job in _distinct(plans)
    ]
    notes = [f"Backbone: {', '.join(sorted({recipe.backbone.name for recipe in recipes}))}."]
    words = {source for recipe in recipes for source in recipe.text.words}
    if models := sorted(source for source in words if not Path(source).expanduser().is_file()):
        notes.append(f"{', '.join(models)} stands in for word vectors.")
    return notes


def _spelled(changes: Overrides) -> str:
    return ", ".join(
        f"{key} = {value if isinstance(value, str) else json.dumps(value, default=str)}"
        for key, value in changes.items()
    )


def _change_notes(grid: Grid, overrides: Overrides) -> list[str]:
    """State every setting that is not the recipe's. A sweep's are in its labels."""
    own = flattened(grid.set)
    # The grid's value wins, also where one of the two writes `epochs` for `training.epochs`.
    shared = {
        key: value
        for key, value in overrides.items()
        if not any(key.endswith(f".{other}") or other.endswith(f".{key}") for other in own)
    } | own
    labels: dict[str, list[str]] = {}
    for row in grid.rows:
        if row.recipe is not None and (changes := _spelled(flattened(row.set))):
            labels.setdefault(changes, []).append(row.label)
    notes = [f"Changed, where a row does not set it: {_spelled(shared)}."] if shared else []
    return notes + [f"Changed for {'; '.join(rows)}: {what}." for what, rows in labels.items()]


def _source_notes(labels: dict[str, list[str]]) -> list[str]:
    """Name each paper's table and, if there are several, the rows that it gave."""
    if len(labels) == 1:
        return [f"Paper: {source}." for source in labels]
    return [f"Paper, for {'; '.join(rows)}: {source}." for source, rows in labels.items()]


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

    sources: dict[str, list[str]] = {}
    results: list[RowResult] = []
    plans: list[list[_Job]] = []
    for row in grid.rows + grid.sweep_rows():
        source, published = figures_for_row(grid, row, benchmark)
        if source:
            sources.setdefault(source, []).append(row.label)
        results.append(RowResult(row.label, published=published))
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
    _announce(plans, dataset, first=True)
    for result, jobs in zip(results, plans, strict=True):
        try:
            for job in jobs:
                say(f"{result.label}, seed {job.recipe.seed}.")
                is_new = job.seconds is None
                result.seeds.append(_figures(job, data, grid))
                if is_new:
                    alive = [p for r, p in zip(results, plans, strict=True) if not r.failure]
                    _announce(alive, dataset)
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
    notes = [*grid.notes, *_recipe_notes(plans), *_change_notes(grid, overrides)]
    notes += _source_notes(sources)
    name = Path(table).stem if Path(table).is_file() else table.replace("/", "-")
    return TableResult(name, grid, results, notes)
