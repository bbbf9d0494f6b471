"""Options that several commands share."""

import pytest
from typer.main import get_command

import pairsight
from pairsight.cli.app import app
from pairsight.recipes.resolving import load_recipe


def options_of(group):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from options_of(command)
        else:
            yield from ((name, option) for option in command.params)


def test_every_boolean_can_be_switched_both_ways():
    switches = [o for _, o in options_of(get_command(app)) if getattr(o, "is_flag", False)]
    assert {"--refit", "--skip-unusable", "--json", "--all"} <= {o.opts[0] for o in switches}
    assert [o.secondary_opts for o in switches] == [[f"--no-{o.opts[0][2:]}"] for o in switches]


@pytest.fixture
def flawed_table(toy_table, tmp_path):
    path = tmp_path / "flawed.csv"
    path.write_text(toy_table.read_text() + "images/blue-day-99.png,blue,day,\n")
    return path


def test_a_switch_overrides_the_recipe_and_the_run(
    tiny_settings, toy_table, flawed_table, tmp_path, command
):
    changes = {"epochs": 1, "training.refit": True, "data.skip_unusable": True}
    recipe, run = tmp_path / "recipe.toml", tmp_path / "run"
    recipe.write_text(load_recipe("linear", tiny_settings["linear"] | changes).to_toml())
    data = [flawed_table, "--images", toy_table.parent]
    train = ["train", *data, "--out", run, "--recipe", recipe]
    for arguments in ([*train, "--no-refit"], ["evaluate", run, *data]):
        status, _, errors = command(*arguments, "--no-skip-unusable")
        assert (status, "cannot be used" in errors) == (2, True)
        status, _, errors = command(*arguments)
        assert (status, "Skipping 1 unusable" in errors) == (0, True)
    assert "cannot be used" in command("report", run, *data, "--no-skip-unusable")[2]
    assert not pairsight.load(run).is_refitted
    assert command(*train, "--overwrite")[0] == 0
    assert pairsight.load(run).is_refitted


@pytest.mark.parametrize("flag", [[], ["--data"]])
def test_report_takes_data_as_an_argument_or_an_option(flag, trained, tmp_path, command):
    status, _, errors = command("report", trained("linear").folder.path, *flag, tmp_path / "no.csv")
    assert (status, "no.csv: no such file" in errors) == (2, True)


def test_the_encoding_reaches_a_catalogue_of_pairs(trained, toy_records, tmp_path, command):
    (pairs := tmp_path / "stock.csv").write_text("nr,Farbe,Art\n1,green,rows\n", "cp037")
    arguments = ["predict", trained("linear").folder.path, toy_records[0].path, "--pairs", pairs]
    status, output, _ = command(*arguments, "--encoding", "cp037", "--format", "csv")
    assert (status, ",green,rows," in output) == (0, True)


def test_report_refuses_two_sets_of_data(command):
    assert "Give one of them" in command("report", "run", "a.csv", "--data", "b.csv")[2]
