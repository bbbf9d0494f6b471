"""A run on disk. `docs/run-folder.md` describes each file."""

import hashlib
import json
import os
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from pydantic import TypeAdapter
from torch import Tensor

from pairsight.core.errors import InputError, first_line
from pairsight.core.files import file_digest, write_bytes, write_json, write_text
from pairsight.core.vocabulary import Vocabulary
from pairsight.data.dataset import Dataset, Record
from pairsight.recipes.schema import Recipe, parse_recipe
from pairsight.runs import consistency
from pairsight.runs.manifest import Manifest
from pairsight.runs.migrations import FORMAT_VERSION, migrated_manifest, migrated_recipe
from pairsight.scoring.calibration import Calibration
from pairsight.scoring.fields import FieldCalibration

MANIFEST = "run.json"
RECIPE = "recipe.toml"
VOCABULARY = "vocabulary.json"
IMAGES = "images.jsonl"
HISTORY = "history.jsonl"
WEIGHTS = "weights.safetensors"
REFIT_WEIGHTS = "refit.safetensors"
VALIDATION = "validation.safetensors"
HELD_OUT = "held_out.safetensors"
WORDS = "words.safetensors"
EXAMPLES = "examples.safetensors"
FEASIBILITY = "feasibility.safetensors"
SKETCHES = "sketches.safetensors"
TRIALS = "trials.safetensors"
FOLDS = "folds.safetensors"
FAMILIAR = "familiar.safetensors"
REFIT_FAMILIAR = "refit_familiar.safetensors"
CALIBRATION = "calibration.json"
CHECKPOINT = "checkpoint.safetensors"
REPORT = "report.html"
TENSORBOARD = "tensorboard"
ACCEPTED = ".accepted"
"""A finished replacement, which is the run until its files are in their usual places."""
TENSOR_FILES = (
    *(WEIGHTS, REFIT_WEIGHTS, VALIDATION, HELD_OUT, WORDS, EXAMPLES, FEASIBILITY),
    *(SKETCHES, TRIALS, FOLDS, FAMILIAR, REFIT_FAMILIAR),
)
TEXT_FILES = (CALIBRATION, HISTORY, IMAGES, VOCABULARY, RECIPE)
OWN_FILES = (REPORT, CHECKPOINT, *TENSOR_FILES, *TEXT_FILES, MANIFEST)


_FAULTS = (OSError, AttributeError, LookupError, TypeError, ValueError, safetensors.SafetensorError)


def _own_checksum(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:32]


def _json_lines(path: Path) -> list[Any]:
    return [json.loads(row) for row in path.read_bytes().split(b"\n") if row]


class RunFolder:
    """Reads, checks and atomically writes the files of one run.

    A reader checks its file against the manifest that it is given, or else the one on disk.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()

    def file(self, name: str) -> Path:
        """Return the place from which one of the run's files is read."""
        accepted = self.path / ACCEPTED
        return (accepted if os.path.isdir(accepted) else self.path) / name

    def has(self, name: str) -> bool:
        """Whether one of the run's files exists."""
        return os.path.isfile(self.file(name))

    def _damaged(self, name: str, cause: str) -> InputError:
        return InputError(
            f"{self.file(name)}: missing or damaged ({cause}). "
            "Copy the whole run folder again, or train again with --overwrite."
        )

    def _checksum(self, name: str) -> str:
        return file_digest(self.file(name)).hex()

    def check(self, name: str, manifest: Manifest) -> None:
        """Require that a file exists and, if the manifest has its checksum, is unchanged."""
        if not self.has(name):
            raise self._damaged(name, "no such file")
        if manifest.checksum_of(name) not in (None, found := self._checksum(name)):
            if self.has(MANIFEST) and self.read_manifest().checksum_of(name) == found:
                raise InputError(f"{self.path}: was replaced after it was opened. Open it again.")
            raise self._damaged(name, "its checksum has changed")

    @contextmanager
    def _reading(self, name: str, manifest: Manifest | None = None) -> Iterator[Path]:
        """Yield a checked file's path, and word any fault of its content as damage."""
        if manifest is not None:
            self.check(name, manifest)
        try:
            yield self.file(name)
        except _FAULTS as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
            raise self._damaged(name, cause) from error

    def _write_lines(self, name: str, rows: list[Any]) -> None:
        write_text(self.path / name, "".join(json.dumps(row) + "\n" for row in rows))

    def read_manifest(self) -> Manifest:
        """Read `run.json`, refusing a format newer than this release's."""
        if not self.has(MANIFEST):
            raise InputError(
                f"{self.path}: is not a run folder, as it has no {MANIFEST}. "
                "Give the folder that `pairsight train --out` wrote."
            )
        with self._reading(MANIFEST) as path:
            content = json.loads(path.read_bytes())
        version = content.get("format_version") if isinstance(content, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise InputError(
                f"{self.path}: was written by a newer pairsight, in format {version}; this one "
                f"reads up to {FORMAT_VERSION}. Upgrade pairsight."
            )
        with self._reading(MANIFEST):
            if not isinstance(version, int) or version < 1:
                raise ValueError("it names no format")
            recorded = content.pop("checksum", None)
            if (recorded or version > 1) and recorded != _own_checksum(content):
                raise ValueError("its checksum has changed")
            return Manifest.model_validate(migrated_manifest(content, version))

    def write_manifest(self, manifest: Manifest) -> None:
        """Write `run.json`, with the checksums of the files as they now are."""
        if manifest.status != "starting":
            manifest.checksums, manifest.text_checksums = (
                {name: self._checksum(name) for name in names if self.has(name)}
                for names in (TENSOR_FILES, TEXT_FILES)
            )
        content = manifest.model_dump(mode="json")
        write_json(self.path / MANIFEST, content | {"checksum": _own_checksum(content)})

    def read_recipe(self, manifest: Manifest | None = None, method: str | None = None) -> Recipe:
        """Read the recipe as it was settled. `method` is the new name of a method that moved."""
        manifest = manifest or self.read_manifest()
        with self._reading(RECIPE, manifest) as path:
            tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
            tables = migrated_recipe(tables, manifest.first_format)
            consistency.check_recipe(tables, manifest)
            tables["method"]["name"] = method or tables["method"]["name"]
        return parse_recipe(tables, str(path))

    def write_recipe(self, recipe: Recipe) -> None:
        """Write the resolved recipe."""
        write_text(self.path / RECIPE, recipe.to_toml())

    def read_vocabularies(self, manifest: Manifest) -> list[Vocabulary]:
        """Read each column's attributes and seen pairs, with the objects."""
        by_content = manifest.checksum_of(VOCABULARY) is None and self.has(IMAGES)
        data = self.read_images(manifest) if by_content else None
        with self._reading(VOCABULARY, manifest) as path:
            content = json.loads(path.read_bytes())
            vocabularies: list[Vocabulary] = []
            for own in (content, *content.get("others", ())):
                seen = tuple((int(a), int(o)) for a, o in own["seen"])
                vocabulary = Vocabulary(tuple(own["attributes"]), tuple(content["objects"]), seen)
                for pair in seen:
                    vocabulary.names(pair)
                consistency.check_vocabulary(vocabulary, None if vocabularies else data)
                vocabularies.append(vocabulary)
        return vocabularies

    def read_vocabulary(self, manifest: Manifest | None = None) -> Vocabulary:
        """Read the first column's attributes, objects and seen pairs."""
        return self.read_vocabularies(manifest or self.read_manifest())[0]

    def write_vocabulary(self, vocabulary: Vocabulary, *others: Vocabulary) -> None:
        """Write the attributes, objects and seen pairs of the first column, and of any others."""
        more = [{"attributes": own.attributes, "seen": own.seen} for own in others]
        write_json(self.path / VOCABULARY, asdict(vocabulary) | ({"others": more} if more else {}))

    def read_calibration(self, manifest: Manifest | None = None) -> Calibration:
        """Read the calibration for the run's usual candidates."""
        with self._reading(CALIBRATION, manifest or self.read_manifest()) as path:
            content = json.loads(path.read_bytes())
            bias, temperature = float(content["bias"]), float(content["temperature"])
            calibration = Calibration(bias, temperature, int(content["images"]))
            consistency.check_calibration(calibration)
        return calibration

    def write_calibration(
        self, calibration: Calibration, fields: FieldCalibration | None = None
    ) -> None:
        """Write the calibration for the run's usual candidates, and that of its fields."""
        more = {} if fields is None else {"fields": asdict(fields)}
        write_json(self.path / CALIBRATION, asdict(calibration) | more)

    def read_field_calibration(self, manifest: Manifest) -> FieldCalibration | None:
        """Read the fields' calibration, which a run of format 1 or one without data lacks."""
        with self._reading(CALIBRATION, manifest) as path:
            content = json.loads(path.read_bytes()).get("fields")
            return content and TypeAdapter(FieldCalibration).validate_python(content)

    def read_history(self, manifest: Manifest | None = None) -> list[dict[str, Any]]:
        """Read one entry per epoch."""
        manifest = manifest or self.read_manifest()
        finished = manifest.status == "finished"  # Until then it is ahead of the manifest.
        with self._reading(HISTORY, manifest if finished else None) as path:
            history = _json_lines(path)
            if manifest.checksum_of(HISTORY) is None:
                consistency.check_history(history, manifest)
        return history

    def write_history(self, history: list[dict[str, Any]]) -> None:
        """Write one line per epoch."""
        self._write_lines(HISTORY, history)

    def read_images(self, manifest: Manifest) -> Dataset:
        """Read the run's data as it was split."""
        finished = manifest.status == "finished"  # Until then, resuming can change its paths.
        with self._reading(IMAGES, manifest if finished else None) as path:
            records = [
                Record(
                    *(row["image"], row["attribute"], row["object"], row["split"], row["group"]),
                    digest=bytes.fromhex(row["digest"]),
                    cells=tuple(map(tuple, row.get("cells", ()))),
                )
                for row in _json_lines(path)
            ]
            source, listed = manifest.data_source or "", manifest.listed_pairs
            data = Dataset(source, records, listed_pairs=listed, layout=manifest.layout)
            if manifest.checksum_of(IMAGES) is None:
                consistency.check_images(data, manifest)
        return data

    def write_images(self, data: Dataset) -> None:
        """Write each image's path, labels, side and digest."""
        keys = ("image", "attribute", "object", "split", "group", "digest")
        rows = [
            dict(zip(keys, (r.path, *r.pair, r.split, r.group, r.digest.hex()), strict=True))
            | ({"cells": r.cells} if r.cells else {})
            for r in data.records
        ]
        self._write_lines(IMAGES, rows)

    def read_tensors(
        self, name: str, manifest: Manifest | None = None
    ) -> tuple[dict[str, Tensor], dict[str, str]]:
        """Read a tensor file and its metadata, checking it against the manifest's checksum."""
        with self._reading(name, manifest) as path, safetensors.safe_open(path, "pt") as file:
            tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
            return tensors, file.metadata() or {}

    def write_tensors(
        self, name: str, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None
    ) -> None:
        """Write a tensor file."""
        packed = {key: value.detach().cpu().contiguous() for key, value in tensors.items()}
        write_bytes(self.path / name, safetensors.torch.save(packed, metadata))

    def read_weights(
        self, name: str, manifest: Manifest
    ) -> tuple[dict[str, Tensor], list[str] | None]:
        """Read a model's weights, and the names of the terms in its mix."""
        state, metadata = self.read_tensors(name, manifest)
        named = metadata.get("mix_terms")
        return state, json.loads(named) if named else manifest.unnamed_mix_terms

    def write_weights(
        self, name: str, state: Mapping[str, Tensor], mix_terms: list[str] | None
    ) -> None:
        """Write a model's weights, with the names of the terms in its mix."""
        self.write_tensors(name, state, {"mix_terms": json.dumps(mix_terms)} if mix_terms else None)
