"""Writes this folder's runs and expected.json, with `PYTHONPATH=tests python -m format_2.write`.

Once format 2 is released they are a record of it, and a failing test is no reason to do so again.
"""

import json
import shutil
from pathlib import Path

from released.stored_runs import STORED

import pairsight

HERE = Path(__file__).parent
WRITTEN_IN = Path("/tmp/pairsight-format-2")
RUNS = ("columns", "extended")
_TINY = {"method.hidden": 8, "method.neighbour_width": 4, "training.epochs": 4}
_TINY |= {"training.folds": 2}
_TINY |= {"backbone.size": [16, 16], "backbone.colour_bins": 2, "training.learning_rate": 0.01}
_TINY |= {"backbone.pooled_blocks": 1, "backbone.top_blocks": 0, "backbone.spread": False}


def rows(root):
    for number, path in enumerate(sorted((root / "photos").iterdir())):
        colour, pattern, _ = path.stem.rsplit("-", 2)
        colours = f"{colour}; warm" if colour in ("pale-red", "yellow") else colour
        shade = ("dark" if colour == "blue" else "light") * bool(number % 5)
        yield {"image": str(path), "colours": colours, "shade": shade, "object": pattern}


def observed(run, root):
    model = pairsight.load(run, settings={"backbone.name": root / "models/dinov2"}, device="cpu")
    known = [row for row in rows(root) if row["object"] in model.vocabulary.objects]
    answers = []
    for result in model.predict([row["image"] for row in known[::31]], top_k=4):
        fields = {"object": [result.object], **result.attributes}
        answers.append({k: {c.name: c.probability for c in own} for k, own in fields.items()})
        answers[-1]["photo"] = {"familiarity": result.familiarity}
    if model.manifest.estimate is not None:
        promise, suspects = model.predictor().promise(0.7), pairsight.audit(model).rows[:3]
        doubts = {Path(row.record.path).name: row.suspicion for row in suspects}
        answers.append({"promise": {"answered": promise.object.answered}, "audit": doubts})
    return {"answers": answers, "columns": model.evaluate(data=known).columns}


def main():
    shutil.rmtree(WRITTEN_IN, ignore_errors=True)
    for part in ("photos", "models/dinov2"):
        shutil.copytree(STORED / part, WRITTEN_IN / part)
    old = [row for row in rows(WRITTEN_IN) if row["object"] != "rows"]
    examples = [row for row in rows(WRITTEN_IN) if row["object"] == "rows"][::6]
    options = {"attribute_column": ["colours", "shade"], "several": "colours", "partial": True}
    first, second = (WRITTEN_IN / name for name in RUNS)
    backbone = WRITTEN_IN / "models/dinov2"
    pairsight.train(old, first, "blend", backbone=backbone, settings=_TINY, refit=True, **options)
    pairsight.extend(first, second, examples=examples)
    for name in RUNS:
        shutil.rmtree(HERE / name, ignore_errors=True)
        shutil.copytree(WRITTEN_IN / name, HERE / name, ignore=shutil.ignore_patterns(".*"))
    expected = {name: observed(HERE / name, STORED) for name in RUNS}
    (HERE / "expected.json").write_text(json.dumps(expected, indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
