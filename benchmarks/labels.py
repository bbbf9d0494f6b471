"""Several columns, lists, blanks and new words, each against what a user would do without them."""

import csv
import statistics
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression

import pairsight
from benchmarks.measuring import Inputs, seconds, spreads
from pairsight.data.dataset import DataSettings, Record, encode_labels
from pairsight.data.sources import read_data
from pairsight.features.images import ImageSet
from pairsight.metrics import mean_average_precision

_SEEDS = range(3)
_COLUMNS = (
    "colors",
    "patterns",
    "sleevelength",
    "neckline",
    "collar",
    "placket",
    "necktie",
    "scarf",
)
_LISTS = _COLUMNS[:2]
_STRENGTHS = (1e-3, 1e-2, 1e-1)
Figures = dict[str, list[float]]


def _records(model: pairsight.Model) -> list[Record]:
    return model.folder.read_images(model.manifest).records


def _regressions(model: pairsight.Model) -> dict[str, float]:
    """Fit a logistic regression for each column, with the strength that validation prefers."""
    records = _records(model)
    images = ImageSet(records, model.network.tower, model.workers)
    features = torch.cat([batch.pooled for batch in images.features()]).numpy()
    sides, found = np.array([record.split for record in records]), {}
    # A penalised regression lies in the span of its training rows, which is far narrower.
    features = features @ np.linalg.qr(features[sides == "train"].T).Q
    for number, column in enumerate(model.layout.columns):
        vocabulary = model.vocabularies[number]
        marks = encode_labels(records, vocabulary, number).mask(len(vocabulary.attributes))
        train, val, test = (marks.any(1) & (sides == side) for side in ("train", "val", "test"))
        trials = []
        for strength in _STRENGTHS:
            regression = LogisticRegression(C=strength, max_iter=300)
            if column.several:
                fits = (regression.fit(features[train], own[train]) for own in marks.T)
                scores = np.stack([fit.decision_function(features) for fit in fits], 1)
                trials.append(
                    [mean_average_precision(scores[r], marks[r]).mean for r in (val, test)]
                )
            else:
                regression.fit(features[train], marks[train].argmax(1))
                right = regression.predict(features) == marks.argmax(1)
                trials.append([100 * right[rows].mean() for rows in (val, test)])
        found[column.name] = max(trials, key=lambda trial: trial[0])[1]
    return found


def columns(inputs: Inputs) -> Iterator[str]:
    """On Clothing Attributes: one run of all columns, a run for each, and a regression for each."""
    figures: Figures = defaultdict(list)
    options = {"object_column": "category", "group_column": "photo", "partial": True}
    for seed in _SEEDS:
        model = inputs.first_model(
            inputs.table, seed=seed, attribute_column=_COLUMNS, several=_LISTS, **options
        )
        together = model.evaluate().columns
        found = {"together": {name: together[name]["all"]["value"] for name in _COLUMNS}}
        found |= {"regression": _regressions(model), "alone": {}}
        records, times = _records(model), []
        for number, name in enumerate(_COLUMNS):
            rows = [(r.path, list(r.values[number]), r.object, r.split) for r in records]
            several = ["attribute"] * (name in _LISTS)
            alone = inputs.first_model(rows, "alone", seed=seed, several=several, partial=True)
            found["alone"][name] = alone.evaluate().columns["attribute"]["all"]["value"]
            times.append(alone.manifest.seconds)
        for way, values in found.items():
            for name, value in (values | {"mean": statistics.mean(values.values())}).items():
                figures[f"{name}, {way}"].append(value)
        for name in _COLUMNS:
            figures[f"{name}, chance"].append(together[name]["all"]["chance"])
        together_time, own_time = model.manifest.seconds, statistics.mean(times)
        yield f"seed {seed}: {together_time:.0f} s together, and {own_time:.0f} s for one, cached"
    yield from spreads(dict(sorted(figures.items())))


def lists(inputs: Inputs) -> Iterator[str]:
    """Compare the mAP of training on every listed value, and on the first alone."""
    with inputs.table.open(encoding="utf-8") as file:
        firsts = {
            str((inputs.table.parent / row["image"]).resolve()): row["attributes"].split(";")[0]
            for row in csv.DictReader(file)
        }
    figures: Figures = defaultdict(list)
    for seed in _SEEDS:
        model = inputs.first_model(inputs.table, seed=seed, several="attributes")
        figures["every value"].append(model.evaluate().columns["attributes"]["all"]["value"])
        records = _records(model)
        rows = [(r.path, firsts[r.path], r.object, r.split) for r in records]
        first = inputs.first_model(rows, "first", seed=seed)
        tested = first.assess(world="open")
        listed = {r.path: r.values[0] for r in records}
        marks = [[a in listed[r.path] for a in first.vocabulary.attributes] for r in tested.records]
        figures["the first alone"].append(
            mean_average_precision(tested.fields.attributes[0], marks).mean
        )
    yield from spreads(figures)


def halves(inputs: Inputs) -> Iterator[str]:
    """Give each training row of a sample only its attribute or only its object."""
    pool, figures = read_data(inputs.ut_zappos).part("train"), defaultdict(list)
    sample = [
        (pool[i].path, *pool[i].pair)
        for i in np.random.default_rng(0).permutation(len(pool))[:7000]
    ]
    for seed in _SEEDS:
        whole = inputs.first_model(sample, "whole", recipe="fast", seed=seed)
        records = _records(whole)
        coins = np.random.default_rng(seed).permutation(len(records)) % 2
        rows = [
            (
                r.path,
                *((r.attribute * coin, r.object * (1 - coin)) if r.split == "train" else r.pair),
                r.split,
            )
            for r, coin in zip(records, coins.tolist(), strict=True)
        ]
        halved = inputs.first_model(rows, recipe="fast", seed=seed, partial=True)
        first, second = (model.assess(world="open") for model in (whole, halved))
        for name, own in (("whole", first), ("halves", second)):
            for side, mask in (
                ("seen", first.is_seen),
                ("unseen", ~first.is_seen),
                ("all", slice(None)),
            ):
                figures[f"{name}, {side}"].append(100 * own.answers.correct[mask].mean())
    yield from spreads(figures)


def new_words(inputs: Inputs) -> Iterator[str]:
    """Hold out a quarter of the attributes, and add them by name, and then with five examples."""
    records, figures = read_data(inputs.table, DataSettings()).records, defaultdict(list)
    names, everything = (
        sorted({r.attribute for r in records}),
        [(r.path, *r.pair, r.split) for r in records],
    )
    zero_shot = pairsight.zero_shot(
        names, {r.object for r in records}, inputs.scratch / "zero-shot"
    )
    for seed in _SEEDS:
        random = np.random.default_rng(seed)
        new = set(random.permutation(names)[: len(names) // 4].tolist())
        base = inputs.first_model([row for row in everything if row[1] not in new], seed=seed)
        objects = set(base.vocabulary.objects)
        shuffled = [everything[i] for i in random.permutation(len(everything))]
        usable = [row for row in shuffled if row[2] in objects]
        examples = [
            [r for r in usable if r[1] == word and r[3] == "train"][:5] for word in sorted(new)
        ]
        models = {"zero-shot": zero_shot, "before": base}
        for way, given in (
            ("by name", None),
            ("five examples", [r[:3] for own in examples for r in own]),
        ):
            out = inputs.scratch / way
            took = seconds(
                lambda out=out, given=given, run=base.folder.path, new=new: pairsight.extend(
                    run, out, attributes=new, examples=given, overwrite=True
                )
            )
            figures[f"{way}, seconds"].append(took)
            models[way] = pairsight.load(out)
        for way, model in models.items():
            for kind in ("old", "new")[: 1 if way == "before" else 2]:
                rows = [r for r in usable if r[3] == "test" and (r[1] in new) == (kind == "new")]
                result = model.evaluate(world="open", data=rows)
                figures[f"{way}, {kind} words, pair"].append(result.accuracy)
                figures[f"{way}, {kind} words, attribute"].append(
                    result.columns["attribute"]["all"]["value"]
                )
    yield from spreads(figures)
