import re
from pathlib import Path

import pairsight

GUIDE = (Path(__file__).parents[1] / "docs/adding-a-method.md").read_text(encoding="utf-8")


def test_the_guides_method_works_as_written(models, toy_table, tmp_path, command):
    for name, code in re.findall(r"```\w+\n# (\S+)\n(.*?)```", GUIDE, re.DOTALL):
        assert len(code.splitlines()) < 40
        (tmp_path / name).write_text(code)
    settings = {"text.words": [], "backbone.size": [32, 32], "learning_rate": 0.01, "epochs": 6}
    recipe, run = tmp_path / "additive.toml", tmp_path / "run"
    pairsight.train(toy_table, run, recipe, backbone=models["dinov2"], settings=settings)
    assert pairsight.load(run).evaluate().best_unseen > 70
    assert command("report", run)[0] == 0
    (tmp_path / "additive.py").write_text("import missing_package")
    status, _, errors = command("evaluate", run)
    assert (status, "missing_package" in errors) == (2, True)
