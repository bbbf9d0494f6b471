"""Training in several processes, and in one that is killed."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from killing import train_through_kills
from safetensors.torch import load_file

import pairsight
from pairsight.recipes.resolving import load_recipe

SCRIPT = Path(__file__).with_name("two_processes.py")


def test_two_processes_equal_one(tiny_settings, toy_table, tmp_path):
    shared = {"dropout": 0.0, "epochs": 1, "tuned_blocks": 1, "device": "cpu", "optimiser": "sgd"}
    recipes = []
    for name, tune in (("deca", "weights"), ("i2cd", "adapters"), ("blend", "weights")):
        recipes.append(tmp_path / f"{name}.toml")
        recipes[-1].write_text(
            load_recipe(name, tiny_settings[name] | shared | {"tune": tune}).to_toml()
        )
    folds = {"epochs": 1, "device": "cpu", "folds": 2, "refit": True}
    recipes.append(tmp_path / "folds.toml")
    recipes[-1].write_text(load_recipe("blend", tiny_settings["blend"] | folds).to_toml())
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    for name, launcher in (("two", [*torchrun, f"--master-port={port}"]), ("one", [])):
        (tmp_path / name).mkdir()
        environment = os.environ | {"PAIRSIGHT_CACHE": str(tmp_path / f"cache-{name}")}
        environment["GLOO_SOCKET_IFNAME"] = socket.if_indextoname(1)
        command = [sys.executable, *launcher, SCRIPT, toy_table, tmp_path / name, *recipes]
        subprocess.run(command, check=True, env=environment, timeout=400)

    for name in ("deca", "i2cd", "blend"):
        expected = load_file(tmp_path / f"one/{name}-0.safetensors")
        assert any(key.startswith("tower.") for key in expected)
        for rank in (0, 1):
            found = load_file(tmp_path / f"two/{name}-{rank}.safetensors")
            torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)
        one, two = (
            pairsight.load(tmp_path / f"{n}/{name}").folder.read_history()[0]
            for n in ("one", "two")
        )
        assert two["validation"].pop("notes") == one["validation"].pop("notes")
        assert two["validation"] == pytest.approx(one["validation"], abs=1e-3)
    one, two = (pairsight.load(tmp_path / f"{n}/blend").manifest.mix for n in ("one", "two"))
    assert two == pytest.approx(one, abs=0.01)
    one, two = (pairsight.load(tmp_path / f"{n}/folds").manifest.estimate for n in ("one", "two"))
    assert two.source == "cross-validation"
    assert two.figures["pair"].value == pytest.approx(one.figures["pair"].value, abs=0.5)
    # Each image was extracted once, by one of the two.
    sizes = [
        sorted(f.stat().st_size for f in tmp_path.glob(f"cache-{n}/*/*/index"))
        for n in ("one", "two")
    ]
    assert sizes[1][:-1] == sizes[0][:-1]


def test_kills_followed_by_resume_change_nothing(tiny_settings, toy_table, tmp_path):
    recipe = load_recipe("deca", tiny_settings["deca"] | {"checkpoint_seconds": 0, "device": "cpu"})
    unbroken, resumed, kills = train_through_kills(toy_table, recipe, tmp_path, kills=3)
    assert sum(kills.values()) == 3
    assert resumed == unbroken
