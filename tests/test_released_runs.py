"""Stored runs still do what they did. See `released/write.py` and `format_2/write.py`."""

import json
import shutil

import pytest
from format_2 import write as format_2
from released import stored_runs
from released.stored_runs import EXPORTED, FINISHED, INTERRUPTED, REPORTED, STORED, WRITTEN_IN

EXPECTED = json.loads(STORED.with_name("expected.json").read_text(encoding="utf-8"))


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.delenv("PAIRSIGHT_QUIET", raising=False)
    root = shutil.copytree(STORED, tmp_path / "moved")
    # Options tell the other runs of their new place. None moves a method's file or a resumed run.
    for name in ("outside", *INTERRUPTED):
        for path in (root / "runs" / name / file for file in ("run.json", "recipe.toml")):
            text = path.read_text(encoding="utf-8").replace(WRITTEN_IN, root.resolve().as_posix())
            path.write_text(text, encoding="utf-8")
    return root


def leaves(tree, path=""):
    if not isinstance(tree, dict | list):
        return {path: tree}
    branches = tree.items() if isinstance(tree, dict) else enumerate(tree)
    return {k: v for key, branch in branches for k, v in leaves(branch, f"{path}/{key}").items()}


def assert_as_released(found, expected, tolerance):
    """A later release may give more figures than 0.1 did, but no other and no fewer."""
    found, expected = leaves(found), leaves(expected)
    close = {
        key: pytest.approx(value, rel=tolerance, abs=tolerance) if type(value) is float else value
        for key, value in expected.items()
    }
    assert {key: found.get(key) for key in expected} == close


@pytest.mark.parametrize("name", FINISHED)
def test_a_released_run_predicts_and_evaluates_as_it_did(root, name):
    assert_as_released(stored_runs.results(root, name), EXPECTED["results"][name], 2e-3)


@pytest.mark.parametrize("name", REPORTED)
def test_a_released_run_reports_as_it_did(root, name):
    found, expected = stored_runs.report(root, name), dict(EXPECTED["report"][name])
    assert set(found["sections"]) >= set(expected.pop("sections"))
    for key, figures in expected.items():
        # The page rounds to one decimal.
        assert found[key][: len(figures)] == pytest.approx(figures, abs=0.11), key


@pytest.mark.parametrize("name", EXPORTED)
def test_a_released_run_exports_as_it_did(root, name):
    assert_as_released(stored_runs.export(root, name), EXPECTED["export"][name], 2e-3)


@pytest.mark.parametrize("name", INTERRUPTED)
def test_a_released_run_resumes_under_its_own_recipe_to_the_same_end(root, name):
    # Training steps and the fit of the mix add up each processor's own rounding.
    assert_as_released(stored_runs.resumed(root, name), EXPECTED["resumed"][name], 1e-2)


@pytest.mark.parametrize("name", format_2.RUNS)
def test_a_run_of_format_2_answers_as_it_did(name):
    expected = json.loads((format_2.HERE / "expected.json").read_text(encoding="utf-8"))
    assert_as_released(format_2.observed(format_2.HERE / name, STORED), expected[name], 2e-3)
