import csv
import json
import subprocess
import sys
import tomllib

import pytest

import pairsight
from pairsight.core.allocator import reuse_freed_memory
from pairsight.core.errors import InputError
from pairsight.data.sources import read_data
from pairsight.experiments.grid import built_in_tables, load_grid, recipe_for
from pairsight.experiments.published import published_figures
from pairsight.recipes.resolving import built_in_recipes, known_keys, load_recipe
from pairsight.recipes.schema import parse_recipe


def test_help_imports_no_heavy_library():
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "pairsight", "--help"],
        capture_output=True,
        text=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "zero-shot" in process.stdout
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "pydantic"}


@pytest.mark.parametrize("name", built_in_recipes())
def test_a_shown_recipe_reads_back(name, command):
    recipe = load_recipe(name)
    shown = parse_recipe(tomllib.loads(command("recipes", name)[1]), name)
    assert shown == recipe.model_copy(update={"description": "", "origin": shown.origin})
    assert {*recipe.origin.paper, *recipe.origin.release} <= set(known_keys(recipe.to_tables()))


def test_recipes_say_where_values_come_from(command):
    listed = {entry["name"]: entry for entry in json.loads(command("recipes", "--json")[1])}
    origins = listed["i2cd/c-gqa"]["origins"]
    assert (origins["method.beta"], origins["training.epochs"]) == ("paper", "ours")


def test_a_users_recipe_extends_another(tmp_path):
    (tmp_path / "mine.toml").write_text(
        'extends = "deca/mit-states"\n[method]\nalpha = 0.9', "utf-8-sig"
    )
    recipe = load_recipe(tmp_path / "mine.toml", {"epochs": 2})
    assert (recipe.method["alpha"], recipe.method["width"], recipe.training.epochs) == (0.9, 600, 2)
    (tmp_path / "mine.toml").write_text("[method]\nalpha = 0.9")
    with pytest.raises(InputError, match="has no name"):
        load_recipe(tmp_path / "mine.toml")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--recipe", "decca"], "Nearest known: 'deca'"),
        (["--set", "method.droput=1"], "'method.dropout'"),
        (["--set", "method.hidden=much"], "method.hidden cannot be 'much'"),
        (["--set", "method.name=dekka"], "No method is called"),
        (["--set", "alpha"], "KEY=VALUE"),
        (["--set", "training.device=abacus"], "not available"),
        (["--epochs", "-1"], "training.epochs"),
        (["--backbone", "./nowhere"], "no such model folder"),
        (["--group-column", "shop"], "no group column called 'shop'"),
    ],
)
def test_bad_input_exits_with_2_and_writes_nothing(
    arguments, message, toy_table, tmp_path, command
):
    status, output, errors = command("train", toy_table, "--out", tmp_path / "run", *arguments)
    assert (status, output, list(tmp_path.iterdir())) == (2, "", [])
    assert message in errors


def test_split_writes_what_train_would_use(trained, toy_table, tmp_path, command):
    assert command("data", "split", toy_table, "--out", tmp_path / "split.csv")[0] == 0
    stored = trained().folder.read_images(trained().manifest).records
    assert [r.split for r in read_data(tmp_path / "split.csv").records] == [r.split for r in stored]
    assert command("data", "split", toy_table, "--out", toy_table, "--overwrite")[0] == 2


def test_evaluate_prints_the_contracts_figures(trained, command):
    figures = json.loads(command("evaluate", trained().folder.path, "--json")[1])
    names = "auc best_seen best_unseen best_hm auc_exact attribute_accuracy object_accuracy"
    assert all(1 < figures[name] <= 100 for name in names.split())
    assert f"{figures['auc']:.1f}" in command("evaluate", trained().folder.path)[1]


def test_reproduce_runs_a_grid_once_and_survives_a_bad_row(
    tiny_settings, toy_table, tmp_path, command
):
    (tmp_path / "tiny.toml").write_text(
        load_recipe("deca", tiny_settings["deca"] | {"epochs": 1}).to_toml()
    )
    (tmp_path / "grid.toml").write_text(
        'rows = [{label = "A_1", recipe = "tiny.toml"}, {label = "B", recipe = "missing"}]\n'
        'sweep = {recipe = "tiny.toml", key = "method.alpha", values = [0.0, 0.4]}'
    )
    arguments = [
        "reproduce",
        tmp_path / "grid.toml",
        toy_table,
        "--out",
        tmp_path / "out",
        "--seeds",
        2,
    ]
    status, output, errors = command(*arguments)
    assert (status, errors.count("Epoch 1/1")) == (1, 2)
    assert "B could not run" in output
    with (tmp_path / "out/grid.csv").open() as file:
        first, failed, _, same = csv.DictReader(file)
    assert (first["seeds"], failed["seeds"]) == ("2", "0")
    assert first["closed.auc.mean"] == same["closed.auc.mean"]
    assert r"A\_1" in (tmp_path / "out/grid.tex").read_text()
    assert (tmp_path / "out/grid.png").stat().st_size > 1000
    _, again, errors = command(*arguments)
    assert (again, "Epoch" in errors) == (output, False)


def test_demo(models, tmp_path, command, monkeypatch):
    monkeypatch.setattr("pairsight.cli.demo._IMAGES_PER_PAIR", 4)
    quick = {"text.words": [], "epochs": 1, "backbone.area": 1024}
    monkeypatch.setattr(
        "pairsight.training.run.load_recipe",
        lambda name, changes: load_recipe(name, changes | quick),
    )
    status, output, _ = command("demo", "--out", tmp_path / "demo", "--backbone", models["dinov2"])
    assert status == 0
    assert all(word in output for word in ("synthetic", "4.0%", "unseen", "pairsight train"))
    assert command("demo", "--out", tmp_path)[0] == 2


@pytest.mark.parametrize("name", built_in_tables())
def test_each_tables_rows_resolve(name):
    grid, path = load_grid(name)
    tables = grid.published if isinstance(grid.published, list) else [grid.published]
    published = {
        label
        for table in tables
        for benchmark in ("mit-states", "ut-zappos")
        for label in published_figures(table, benchmark)[1]
    }
    for row in grid.rows + grid.sweep_rows():
        if row.recipe is None:
            assert row.label in published
        else:
            assert load_recipe(
                recipe_for(row.recipe, "ut-zappos", path.parent), grid.overrides(row)
            )


def test_only_the_command_line_tunes_the_allocator(trained, toy_records, command):
    run = trained("linear").folder.path
    reuse_freed_memory.cache_clear()
    pairsight.load(run).predict(toy_records[0].path)
    assert reuse_freed_memory.cache_info().misses == 0
    command("predict", run, toy_records[0].path)
    assert reuse_freed_memory.cache_info().misses == 1
