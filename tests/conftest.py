import os
from pathlib import Path

import pytest
import tiny_models
from hypothesis import settings
from toy_data import draw_toy_set

import pairsight
from pairsight.cli.app import main
from pairsight.data.label_tables import write_label_table

# The hub client reads this when it is first imported.
os.environ["HF_HUB_OFFLINE"] = "1"
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["PAIRSIGHT_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PAIRSIGHT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "features"


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    return tiny_models.Shelf(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="session")
def toy_records(tmp_path_factory):
    return draw_toy_set(tmp_path_factory.mktemp("toy") / "images")


@pytest.fixture(scope="session")
def toy_table(toy_records):
    path = Path(toy_records[0].path).parents[1] / "labels.csv"
    write_label_table(toy_records, path)
    return path


@pytest.fixture(scope="session")
def tiny_settings(models):
    """Overrides that shrink each method's recipe to the tiny models."""
    shared = {"backbone.name": models["dinov2"], "backbone.size": [32, 32], "training.epochs": 6}
    pooled = shared | {"text.words": [], "backbone.pooled_blocks": 3, "backbone.standardise": True}
    pooled |= {"training.learning_rate": 0.002, "training.min_batches": 8, "training.epochs": 15}
    narrow = pooled | {"method.width": 24}
    maps = shared | {"text.words": [], "backbone.augmentation": "none", "backbone.tune": "none"}
    maps |= {"training.learning_rate": 0.005, "training.min_batches": 8}
    clip = shared | {"backbone.name": models["clip"], "backbone.augmentation": "none"}
    clip |= {"training.learning_rate": 0.01, "training.batch_size": 16, "training.accumulate": 1}
    clip |= {"training.epochs": 10}
    return {
        **dict.fromkeys(["labelembed", "symnet", "causal", "canet", "scen"], narrow),
        **dict.fromkeys(
            ["cge", "compcos", "compcos/open", "co-cge", "co-cge/open"],
            narrow | {"method.hidden": 64},
        ),
        **dict.fromkeys(["csp", "coop", "hpl"], clip),
        **dict.fromkeys(
            ["troika", "caila"],
            clip | {"backbone.tuned_blocks": 2, "training.learning_rate": 0.003},
        ),
        "dfsp": clip | {"training.learning_rate": 0.003, "training.halve_every": 0},
        "redwine": pooled
        | {"training.optimiser": "adam", "training.epochs": 100, "training.schedule": "cosine"}
        | {"training.learning_rate": 0.0003, "training.min_batches": 2, "method.positives": 0.5},
        "attrop": narrow | {"training.learning_rate": 0.02, "training.epochs": 30},
        "tmn": narrow | {"method.modules": 4},
        "protoprop": narrow | {"backbone.augmentation": "none", "backbone.tune": "none"},
        "oadis": maps | {"method.width": 24, "method.hidden": 32},
        "dranet": maps | {"method.hidden": 32},
        "ade": maps | {"method.width": 24, "method.heads": 2, "training.partners": "batch"},
        "cot": maps | {"method.width": 24, "method.experts": 2, "method.plain_epochs": 2},
        "prolt": narrow | {"method.hidden": 32, "method.primitive_epochs": 1, "training.epochs": 6},
        "kg-sp": pooled | {"feasibility.words": [], "training.learning_rate": 0.001},
        "blend": shared | {"training.learning_rate": 0.005, "method.hidden": 32},
        "linear": shared | {"training.learning_rate": 0.01},
        "deca": shared
        | {
            "text.words": [],
            "backbone.pooled_blocks": 3,
            "backbone.standardise": True,
            "method.width": 32,
            "method.hidden": [48, 48, 48],
            "method.dropout": 0.1,
            "method.temperature": 0.1,
            "training.learning_rate": 0.005,
        },
        "i2cd": shared
        | {
            "text.name": models["bert"],
            "method.width": 24,
            "method.flow_blocks": 2,
            "method.flow_hidden": 16,
            "method.projection_hidden": 24,
            "method.temperature": 0.1,
            "training.learning_rate": 0.005,
            "training.min_batches": 10,
        },
    }


@pytest.fixture(scope="session")
def train_tiny(toy_table, tiny_settings):
    def train(out, recipe="deca", changes=None, data=toy_table, **arguments):
        overrides = tiny_settings[recipe] | (changes or {})
        return pairsight.train(data, out, recipe, settings=overrides, **arguments)

    return train


@pytest.fixture(scope="session")
def trained(train_tiny, tmp_path_factory):
    """Returns a finished run of a recipe, trained once for the whole session."""
    runs = {}

    def run(recipe="deca"):
        if recipe not in runs:
            runs[recipe] = train_tiny(tmp_path_factory.mktemp("trained") / "run", recipe)
        return runs[recipe]

    return run


@pytest.fixture
def command(capsys):
    """Runs the command line in this process, and returns (status, output, messages)."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_:
            main([str(argument) for argument in arguments])
        return exit_.value.code or 0, *capsys.readouterr()

    return run
