"""Killing `pairsight train` at random moments, and resuming it."""

import json
import os
import random
import subprocess
import sys
import time
from collections import Counter


def _command(table, folder, name):
    arguments = ["train", table, "--out", folder / name, "--recipe", folder / "recipe.toml"]
    return {
        "args": [sys.executable, "-m", "pairsight", *arguments, "--resume"],
        # Its messages tell when to kill it.
        "env": os.environ
        | {"PAIRSIGHT_CACHE": str(folder / f"cache-{name}"), "PAIRSIGHT_QUIET": ""},
        "stdout": subprocess.DEVNULL,
        "stderr": subprocess.PIPE,
        "text": True,
    }


def train_through_kills(table, recipe, folder, kills, longest_wait=0.1):
    """Return the checksums of an unbroken and of a killed run, and the kills in each stage."""
    (folder / "recipe.toml").write_text(recipe.to_toml())
    waits, landed = random.Random(0), Counter()
    for _ in range(kills):
        with subprocess.Popen(**_command(table, folder, "killed")) as process:
            # Start-up takes seconds and writes nothing, so the wait begins when work does.
            for line in process.stderr:
                if line.startswith(("Extracting", "Resuming", "Epoch")):
                    time.sleep(waits.uniform(0, longest_wait))
                    process.kill()
                    break
            if process.wait() < 0:
                training = (folder / "killed/checkpoint.safetensors").exists()
                landed["training" if training else "extraction"] += 1
    checksums = []
    for name in ("unbroken", "killed"):
        subprocess.run(**_command(table, folder, name), check=True)
        checksums.append(json.loads((folder / name / "run.json").read_text())["checksums"])
    return *checksums, landed
