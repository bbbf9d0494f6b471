"""Promises, audits, familiarity and suggestions, each on photos that the model has not seen.

Any split that the table gives is ignored.
"""

import os
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any
from unittest import mock

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold

import pairsight
from benchmarks.measuring import Inputs, spreads
from pairsight.data.dataset import Record
from pairsight.data.label_tables import write_label_table
from pairsight.data.sources import read_data
from pairsight.recipes.resolving import load_recipe
from pairsight.training.stages import Stages

_MOST_TRAINING = 1200
_STRENGTHS = (0.003, 0.03)
_WITHOUT_FOLDS = {"training.folds": 0}
_ROUNDS = range(60, 241, 20)


def _shuffled(inputs: Inputs, seed: int) -> list[Record]:
    """Return the table's rows in random order, with each group's side by side."""
    settings = load_recipe(inputs.recipe, inputs.settings).data
    records = read_data(inputs.table, settings).records
    records = [replace(record, split=None, group=record.group or record.path) for record in records]
    groups = sorted({record.group for record in records})
    ranks = dict(zip(groups, np.random.default_rng(seed).permutation(len(groups)), strict=True))
    return sorted(records, key=lambda record: ranks[record.group])


def _divided(
    records: list[Record], most: int = _MOST_TRAINING
) -> tuple[list[Record], list[Record]]:
    """Keep at least 30% of the photos, in whole groups, as new ones."""
    groups = {record.group for record in records[: min(most, int(0.7 * len(records)))]}
    return [r for r in records if r.group in groups], [r for r in records if r.group not in groups]


def _train(
    inputs: Inputs, records: list[Record], seed: int, changes: Any = None
) -> pairsight.Model:
    write_label_table(records, table := inputs.scratch / "labels.csv")
    settings = {k: v for k, v in inputs.settings.items() if not k.startswith("data.")}
    settings |= {"data.group_column": "group"} | (changes or {})
    out = inputs.scratch / "run"
    return pairsight.train(table, out, inputs.recipe, seed=seed, settings=settings, overwrite=True)


def _paths(records: Sequence[Record]) -> list[str]:
    return [record.path for record in records]


def _accuracy(results: Sequence[Any], records: Sequence[Record]) -> float:
    named = [(own.best.attribute, own.best.object) for own in results]
    return 100 * float(np.mean([pair == r.pair for pair, r in zip(named, records, strict=True)]))


def promises(inputs: Inputs) -> Iterator[str]:
    """Over 5 splits: the estimate, the accuracy under each target, and how many are flagged."""
    found: dict[str, list[float]] = defaultdict(list)
    for seed in range(5):
        training, new = _divided(_shuffled(inputs, seed))
        model = _train(inputs, training, seed)
        results, estimate = model.predict(_paths(new)), model.manifest.estimate
        found["accuracy"].append(_accuracy(results, new))
        found["estimate"].append(estimate.figures["pair"].value)
        found["mean probability"].append(100 * np.mean([r.best.probability for r in results]))
        found["flagged"].append(100 * np.mean([result.unfamiliar for result in results]))
        for target in (0.8, 0.9):
            promise, answers = model.predictor().promise(target), defaultdict(list)
            for result, record in zip((r.under(promise) for r in results), new, strict=True):
                value, best = result.attributes["attribute"][0], result.best
                answers["pair"] += [(best.attribute, best.object) == record.pair] * (
                    not result.unsure
                )
                answers["attribute"] += [value.name == record.attribute] * (not value.unsure)
                answers["object"] += [result.object.name == record.object] * (
                    not result.object.unsure
                )
            expected = {"pair": promise.pair, "object": promise.object} | promise.columns
            for name, right in answers.items():
                found[f"{target}, {name}, answered"].append(100 * len(right) / len(new))
                found[f"{target}, {name}, expected"].append(100 * expected[name].answered)
                found[f"{target}, {name}, right"] += [100 * np.mean(right)] if right else []
    yield f"{len(training):,} labelled photos and {len(new):,} new ones"
    yield from spreads(found)


def _with_slips(records: list[Record], seed: int) -> tuple[list[Record], np.ndarray]:
    random, changed = np.random.default_rng(seed), list(records)
    rows = random.choice(len(records), len(records) // 20, replace=False)
    for row in rows:
        field = random.choice(["attribute", "object"])
        others = sorted({getattr(r, field) for r in records} - {getattr(records[row], field)})
        changed[row] = replace(records[row], **{field: str(random.choice(others))})
    return changed, np.isin(np.arange(len(records)), rows)


def _cleanlab(model: pairsight.Model, records: list[Record], seed: int) -> np.ndarray:
    """Score each half out of fold, at its likeliest strength, and take the lower quality."""
    from cleanlab.rank import get_label_quality_scores

    features, scores = model.embed(_paths(records)).features, []
    # A penalised regression lies in the span of its rows, which is far narrower.
    features = features @ np.linalg.qr(features.T).Q
    for half in (0, 1):
        labels = np.unique([record.pair[half] for record in records], return_inverse=True)[1]
        folds = StratifiedGroupKFold(5, shuffle=True, random_state=seed)
        tried = np.full((len(_STRENGTHS), len(labels), labels.max() + 1), 1e-9)
        for known, left in folds.split(features, labels, [record.group for record in records]):
            for shares, strength in zip(tried, _STRENGTHS, strict=True):
                fit = LogisticRegression(C=strength, max_iter=200).fit(
                    features[known], labels[known]
                )
                shares[np.ix_(left, fit.classes_)] = fit.predict_proba(features[left])
        tried /= tried.sum(2, keepdims=True)
        scores.append(
            get_label_quality_scores(labels, min(tried, key=lambda p: log_loss(labels, p)))
        )
    return np.minimum(*scores)


def audits(inputs: Inputs) -> Iterator[str]:
    """Change one label of 5% of the rows, and count those in the top 10%. Needs cleanlab."""
    found: dict[str, list[float]] = defaultdict(list)
    for seed in range(3):
        records, changed = _with_slips(_shuffled(inputs, seed)[:_MOST_TRAINING], seed)
        model = _train(inputs, records, seed)
        audit = pairsight.audit(model)
        found["expected to be wrong"].append(100 * audit.expected_wrong / len(records))
        ranks = {row.record.path: k for k, row in enumerate(audit.rows)}
        ours = np.array([ranks[os.path.realpath(path)] for path in _paths(records)])
        for name, quality in (("audit", ours), ("cleanlab", _cleanlab(model, records, seed))):
            top = quality.argsort(kind="stable")[: len(records) // 10]
            found[f"{name}, in the top 10%"].append(100 * changed[top].sum() / changed.sum())
            found[f"{name}, AUROC"].append(100 * roc_auc_score(changed, -quality))
    yield f"{len(records):,} rows"
    yield from spreads(found)


def strangers(inputs: Inputs) -> Iterator[str]:
    """Leave out a fifth of the objects and a tenth of the other pairs, and show --other-photos."""
    found: dict[str, list[float]] = defaultdict(list)
    for seed in range(5):
        records, random = _shuffled(inputs, seed), np.random.default_rng(seed)
        objects = sorted({record.object for record in records})
        absent = set(random.choice(objects, max(len(objects) // 5, 1), replace=False))
        pairs = sorted({record.pair for record in records if record.object not in absent})
        unseen = {pairs[i] for i in random.choice(len(pairs), len(pairs) // 10, replace=False)}
        training, new = _divided(records)
        kept = [r for r in training if r.object not in absent and r.pair not in unseen]
        model = _train(inputs, kept, seed, _WITHOUT_FOLDS | {"training.epochs": 2})
        results = model.predict(_paths(new))
        is_absent = np.array([record.object in absent for record in new])
        is_unseen, flags = (
            np.array([r.pair in unseen for r in new]),
            np.array([r.unfamiliar for r in results]),
        )
        ranks = [-result.familiarity for result in results]
        found["AUROC of absent objects"].append(100 * roc_auc_score(is_absent, ranks))
        found["flagged, ordinary"].append(100 * flags[~is_absent & ~is_unseen].mean())
        found["flagged, unseen pairs"].append(100 * flags[is_unseen].mean())
        for folder in inputs.other_photos:
            others = sorted(
                str(path) for path in folder.rglob("*") if path.suffix in (".jpg", ".png")
            )
            results = model.predict(others[:: max(len(others) // 100, 1)])
            found[f"flagged, {folder.name}"].append(100 * np.mean([r.unfamiliar for r in results]))
    yield from spreads(found)


def suggestions(inputs: Inputs) -> Iterator[str]:
    """Label 20 more photos in each round, chosen by `suggest` or at random."""
    found: dict[str, list[float]] = defaultdict(list)
    for seed in range(3):
        pool, new = _divided(_shuffled(inputs, seed), 10_000)
        pool = [pool[i] for i in np.random.default_rng(seed).permutation(len(pool))]
        labelled, by_path = pool[: _ROUNDS[0]], {record.path: record for record in pool}
        for count in _ROUNDS:
            model = _train(inputs, labelled, seed, _WITHOUT_FOLDS)
            found[f"suggested, {count}"].append(_accuracy(model.predict(_paths(new)), new))
            picked = pairsight.suggest(model, by_path, _ROUNDS.step).photos
            labelled = labelled + [by_path[own.image] for own in picked]
        for count in _ROUNDS[1:]:
            model = _train(inputs, pool[:count], seed, _WITHOUT_FOLDS)
            found[f"random, {count}"].append(_accuracy(model.predict(_paths(new)), new))
    yield from spreads(found)
    suggested = {count: np.mean(found[f"suggested, {count}"]) for count in _ROUNDS}
    for count in _ROUNDS[1:]:
        goal = np.mean(found[f"random, {count}"])
        needed = next((own for own in _ROUNDS if suggested[own] >= goal), None)
        saving = f"{needed}, {1 - needed / count:.0%} fewer" if needed else "none of these"
        yield f"as accurate as {count} random photos: {saving}"


def cost(inputs: Inputs) -> Iterator[str]:
    """Compare the processor time of cross-validation with that of the rest of a cold run."""
    inputs.use_empty_cache()
    estimate, spent = Stages.estimate, []

    def timed(*arguments: Any) -> None:
        start = time.process_time()
        estimate(*arguments)
        spent.append(time.process_time() - start)

    start = time.process_time()
    with mock.patch.object(Stages, "estimate", timed):
        pairsight.train(
            inputs.table, inputs.scratch / "run", inputs.recipe, settings=inputs.settings
        )
    rest = time.process_time() - start - spent[0]
    yield f"{spent[0]:.0f} s beside {rest:.0f} s, a ratio of {spent[0] / rest:.2f}"
