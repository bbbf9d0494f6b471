"""A table's estimate of cost, its notes and its plot."""

import pytest
from matplotlib.figure import Figure

from pairsight.data.dataset import Dataset, Record
from pairsight.experiments import reproduce as tables
from pairsight.experiments.formats import write_table
from pairsight.experiments.grid import Grid
from pairsight.recipes.resolving import load_recipe
from pairsight.runs.folder import Manifest

SPLITS = ["train"] * 100 + ["val"] * 20
DATA = Dataset("", [Record("", "old", "hat", split) for split in SPLITS])


@pytest.fixture
def untrained(toy_table, tmp_path, monkeypatch):
    """Runs a grid as if on UT-Zappos, without training."""
    monkeypatch.setattr(tables, "benchmark_name", lambda data: "ut-zappos")
    monkeypatch.setattr(tables, "_figures", lambda *arguments: {"seconds": 1.0})

    def run(text, overrides=None):
        (tmp_path / "grid.toml").write_text(text)
        return tables.reproduce(str(tmp_path / "grid.toml"), toy_table, tmp_path, 1, overrides)

    return run


def finish(job, epochs, seconds):
    job.folder.path.mkdir(parents=True)
    job.folder.write_history([{"seconds": seconds * (n + 1) / epochs} for n in range(epochs)])
    # The manifest's time includes the extraction of features, which later runs are spared.
    manifest = Manifest(pairsight_version="0", status="finished", seconds=seconds + 500)
    job.folder.write_manifest(manifest)


def test_the_estimate_starts_from_counts_and_learns_from_finished_runs(tmp_path, capsys):
    rows = [("cge", 10, 2), ("tmn", 10, 1), ("scen", 20, 1), ("protoprop", 3, 1)]
    plans = [tables._jobs(name, {"epochs": n}, seeds, "", tmp_path) for name, n, seeds in rows]

    def announced():
        tables._announce([*plans, plans[0]], DATA, first=True)
        return capsys.readouterr().err

    assert announced() == (
        "0 of 5 runs are finished. The rest take up to 53 epochs in all: 5,300 image passes, "
        "300 of them through a backbone. Up to 120 images need features, unless cached. "
        "The time of 5 of them is unknown until a similar run finishes.\n"
    )
    assert not any(tmp_path.iterdir())
    finish(plans[0][0], epochs=5, seconds=10)
    finish(plans[1][0], epochs=10, seconds=40)
    line = announced()
    assert "other seeds, 1 of them take 10 s." in line
    assert "1 of them take 40 s to 80 s if none stops early." in line
    assert "The time of 1 of them is unknown" in line
    (plans[1][0].folder.path / "history.jsonl").write_text("damaged")
    assert "take 40 s if none" in announced()


def test_the_estimate_follows_each_run_and_drops_failed_rows(
    tiny_settings, toy_table, tmp_path, capsys
):
    recipe = load_recipe("deca", tiny_settings["deca"] | {"epochs": 1})
    (tmp_path / "tiny.toml").write_text(recipe.to_toml())
    (tmp_path / "grid.toml").write_text(
        'rows = [{label = "A", recipe = "tiny.toml", set = {backbone.size = [8, 8], device = "x"}},'
        '{label = "B", recipe = "tiny.toml"}]'
    )
    tables.reproduce(str(tmp_path / "grid.toml"), toy_table, tmp_path / "out", 2)
    first, second, last = (
        line for line in capsys.readouterr().err.splitlines() if "runs are finished" in line
    )
    assert first.startswith("0 of 4")
    assert "256 images need features for each of 2 backbone settings" in first
    assert second.startswith("1 of 2 runs are finished. That leaves 1. Going by their other seeds")
    assert last == "2 of 2 runs are finished."


@pytest.mark.parametrize("changes", [{}, {"epochs": 3}])
def test_a_tracker_leaves_finished_runs_in_use(changes, tmp_path):
    (tmp_path / "bare.toml").write_text('method.name = "linear"')
    plain, tracked = (
        tables._jobs(str(tmp_path / "bare.toml"), changes | more, 1, "", tmp_path)[0]
        for more in ({}, {"tracker": "wandb"})
    )
    assert (tracked.folder.path, tracked.recipe.training.tracker) == (plain.folder.path, "wandb")


def test_a_row_takes_the_first_published_table_that_has_it(untrained):
    rows = """figures = ["auc"]
    rows = [
        {label = "CGE"}, {label = "Co-CGE"}, {label = "KG-SP"}, {label = "Ours"},
        {label = "Open", published = "Co-CGE", published_in = "i2cd-2"},
    ]
    """
    listed = rows + 'published = ["deca-3-4", "i2cd-1", "i2cd-2"]\n'
    table = untrained(listed + 'worlds = ["closed", "open"]')
    found = [(r.published.get("closed.auc"), r.published.get("open.auc")) for r in table.rows]
    assert found == [(26.4, None), (33.9, None), (None, 26.5), (None, None), (None, 23.3)]
    assert table.notes[-3:] == [
        "Paper, for CGE: DeCa, Tables III and IV.",
        "Paper, for Co-CGE: I2CD, Table 1.",
        "Paper, for KG-SP; Open: I2CD, Table 2.",
    ]
    table = untrained(listed + 'worlds = ["open"]')
    assert (table.rows[0].published["open.auc"], table.notes[-1]) == (23.1, "Paper: I2CD, Table 2.")
    assert untrained(rows + 'published = "i2cd-1"').rows[0].published["closed.auc"] == 33.5


def test_notes_state_every_changed_setting_and_nothing_else(untrained):
    text = """set = {training.epochs = 9}
    rows = [
        {label = "A", recipe = "cge", set = {training.epochs = 2, method.image_head = false}},
        {label = "B", recipe = "cge"},
        {label = "C", recipe = "tmn", set = {backbone.tune = "weights"}},
        {label = "D", recipe = "scen", set = {backbone.tune = "weights"}},
    ]"""
    notes = untrained(text, {"epochs": 5, "patience": 3}).notes
    assert [note for note in notes if "Changed" in note] == [
        "Changed, where a row does not set it: patience = 3, training.epochs = 9.",
        "Changed for A: training.epochs = 2, method.image_head = false.",
        "Changed for C; D: backbone.tune = weights.",
    ]
    assert "Changed" not in " ".join(untrained('rows = [{label = "B", recipe = "cge"}]').notes)


def test_a_sweeps_legend_lies_beside_its_axes(tmp_path, monkeypatch):
    grid = Grid(sweep={"recipe": "deca", "key": "method.alpha", "values": [0, 1]})
    seeds = [{f"closed.{name}": 10.0 * n for n, name in enumerate(grid.figures)} | {"seconds": 1}]
    rows, figures = [tables.RowResult(label, seeds) for label in "ab"], []
    save = Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda *a, **k: (figures.append(a[0]), save(*a, **k)))
    write_table(tables.TableResult("sweep", grid, rows, []), tmp_path)
    (figure,) = figures
    figure.draw_without_rendering()
    box = figure.legends[0].get_window_extent()
    assert figure.axes[0].bbox.x1 <= box.x0 < box.x1 <= figure.bbox.x1
