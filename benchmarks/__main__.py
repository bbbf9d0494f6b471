"""Runs each benchmark in a process of its own, so that peak memory is that benchmark's alone."""

import argparse
import importlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.measuring import Inputs
from pairsight.core.allocator import reuse_freed_memory
from pairsight.recipes.resolving import parse_assignments

BENCHMARKS = {
    "help": "start_up:help_time",
    "evaluator": "evaluation:evaluator",
    "open-world-deca": "evaluation:open_world_deca",
    "open-world-i2cd": "evaluation:open_world_i2cd",
    "extraction": "extraction:benchmark_photos",
    "engines": "engines:speeds",
    "merge-accuracy": "engines:merging_accuracy",
    "engine-accuracy": "engines:accuracy",
    "large-photos": "extraction:large_photos",
    "prediction": "extraction:prediction",
    "epochs": "training:cached_epochs",
    "prompts": "prompts:shared_prefix",
    "prompt-memory": "prompts:gradient_memory",
    "full-size-step": "prompts:full_size_step",
    "server": "serving:mixed_clients",
    "server-load": "serving:load",
    "server-options": "serving:request_options",
    "kills": "training:kills",
    "resplits": "resplits:margins",
    "colours": "resplits:colour_margin",
    "resplit-times": "resplits:cold_times",
    "words": "language:words",
    "few-photos": "language:few_photos",
    "large-vocabulary": "language:large_vocabulary",
    "real-logits": "language:real_logits",
    "columns": "labels:columns",
    "lists": "labels:lists",
    "halves": "labels:halves",
    "new-words": "labels:new_words",
    "scale": "scale:growth",
    "matching": "matching:growth",
    "promises": "trust:promises",
    "audits": "trust:audits",
    "strangers": "trust:strangers",
    "suggestions": "trust:suggestions",
    "fold-cost": "trust:cost",
    "review": "review:growth",
}


def main() -> None:
    """Run the named benchmarks, or all."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("names", nargs="*", help=", ".join(BENCHMARKS))
    parser.add_argument("--ut-zappos", type=Path, help="the benchmark's folder")
    parser.add_argument("--cgqa-pairs", type=Path, help="C-GQA's pairs, one a line, seen first")
    parser.add_argument("--table", type=Path, help="labelled photos, with a split column")
    parser.add_argument("--recipe", default="default", help="for trust, and server-load")
    parser.add_argument("--set", action="append", default=[], help="KEY=VALUE, likewise")
    parser.add_argument("--other-photos", type=Path, action="append", default=[], help="a folder")
    options = parser.parse_args()
    if unknown := set(options.names) - set(BENCHMARKS):
        parser.error(f"unknown: {', '.join(unknown)}")
    if len(options.names) != 1:
        passed = [argument for argument in sys.argv[1:] if argument not in options.names]
        commands = (
            [sys.executable, "-m", "benchmarks", n, *passed] for n in options.names or BENCHMARKS
        )
        sys.exit(max(subprocess.run(command).returncode != 0 for command in commands))
    os.environ["PAIRSIGHT_QUIET"] = "1"
    reuse_freed_memory()
    module, function = BENCHMARKS[options.names[0]].split(":")
    with tempfile.TemporaryDirectory() as scratch:
        given = options.ut_zappos, options.cgqa_pairs, options.table, options.recipe
        inputs = Inputs(Path(scratch), *given, parse_assignments(options.set), options.other_photos)
        for line in getattr(importlib.import_module(f"benchmarks.{module}"), function)(inputs):
            print(f"{options.names[0]}: {line}", flush=True)


main()
