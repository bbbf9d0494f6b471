"""A run on disk. `docs/run-folder.md` describes each file."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from pairsight.core.errors import InputError, first_line
from pairsight.core.files import file_digest, write_bytes, write_json, write_text
from pairsight.core.vocabulary import Vocabulary
from pairsight.data.dataset import Dataset, Record
from pairsight.recipes.resolving import read_toml
from pairsight.recipes.schema import Recipe, parse_recipe
from pairsight.runs.manifest import Manifest
from pairsight.runs.migrations import FORMAT_VERSION, migrated_manifest, migrated_recipe
from pairsight.scoring.calibration import Calibration

MANIFEST = "run.json"
RECIPE = "recipe.toml"
VOCABULARY = "vocabulary.json"
IMAGES = "images.jsonl"
HISTORY = "history.jsonl"
WEIGHTS = "weights.safetensors"
REFIT_WEIGHTS = "refit.safetensors"
VALIDATION = "validation.safetensors"
FEASIBILITY = "feasibility.safetensors"
CALIBRATION = "calibration.json"
CHECKPOINT = "checkpoint.safetensors"
REPORT = "report.html"
OWN_FILES = (
    *(REPORT, CHECKPOINT, WEIGHTS, REFIT_WEIGHTS, VALIDATION, FEASIBILITY, CALIBRATION),
    *(HISTORY, IMAGES, VOCABULARY, RECIPE, MANIFEST),
)


class RunFolder:
    """Reads and atomically writes the files of one run."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()

    def has(self, name: str) -> bool:
        """Whether one of the run's files exists."""
        return os.path.isfile(self.path / name)

    def _damaged(self, name: str, cause: str) -> InputError:
        return InputError(
            f"{self.path / name}: missing or damaged ({cause}). "
            "Copy the whole run folder again, or train again with --overwrite."
        )

    def _json(self, name: str, lines: bool = False) -> Any:
        try:
            text = (self.path / name).read_text(encoding="utf-8")
            return (
                [json.loads(row) for row in text.split("\n") if row] if lines else json.loads(text)
            )
        except (OSError, ValueError) as error:
            raise self._damaged(name, first_line(error)) from error

    def _write_lines(self, name: str, rows: list[Any]) -> None:
        write_text(self.path / name, "".join(json.dumps(row) + "\n" for row in rows))

    def read_manifest(self) -> Manifest:
        """Read `run.json`, refusing a format newer than this release's."""
        if not self.has(MANIFEST):
            raise InputError(
                f"{self.path}: is not a run folder, as it has no {MANIFEST}. "
                "Give the folder that `pairsight train --out` wrote."
            )
        content = self._json(MANIFEST)
        version = content.get("format_version") if isinstance(content, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise InputError(
                f"{self.path}: was written by a newer pairsight, in format {version}; this one "
                f"reads up to {FORMAT_VERSION}. Upgrade pairsight."
            )
        if not isinstance(version, int) or version < 1:
            raise self._damaged(MANIFEST, "it names no format")
        try:
            return Manifest.model_validate(migrated_manifest(content, version))
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise self._damaged(MANIFEST, first_line(error)) from error

    def write_manifest(self, manifest: Manifest) -> None:
        """Write `run.json`. A finished run records the checksum of each tensor file."""
        if manifest.status == "finished":
            names = filter(self.has, (WEIGHTS, REFIT_WEIGHTS, VALIDATION, FEASIBILITY))
            manifest.checksums = {name: file_digest(self.path / name).hex() for name in names}
        write_json(self.path / MANIFEST, manifest.model_dump(mode="json"))

    def read_recipe(self, manifest: Manifest | None = None) -> Recipe:
        """Read the recipe as it was resolved."""
        if not self.has(RECIPE):
            raise self._damaged(RECIPE, "no such file")
        version = (manifest or self.read_manifest()).first_format
        return parse_recipe(
            migrated_recipe(read_toml(self.path / RECIPE), version), str(self.path / RECIPE)
        )

    def write_recipe(self, recipe: Recipe) -> None:
        """Write the resolved recipe."""
        write_text(self.path / RECIPE, recipe.to_toml())

    def read_vocabulary(self) -> Vocabulary:
        """Read the attributes, objects and seen pairs."""
        content = self._json(VOCABULARY)
        try:
            seen = tuple((int(a), int(o)) for a, o in content["seen"])
            vocabulary = Vocabulary(tuple(content["attributes"]), tuple(content["objects"]), seen)
            for pair in seen:
                vocabulary.names(pair)
        except (LookupError, TypeError, ValueError) as error:
            raise self._damaged(VOCABULARY, first_line(error)) from error
        return vocabulary

    def write_vocabulary(self, vocabulary: Vocabulary) -> None:
        """Write the attributes, objects and seen pairs."""
        write_json(self.path / VOCABULARY, asdict(vocabulary))

    def read_calibration(self) -> Calibration:
        """Read the calibration for the run's usual candidates."""
        content = self._json(CALIBRATION)
        try:
            bias, temperature = float(content["bias"]), float(content["temperature"])
            return Calibration(bias, temperature, int(content["images"]))
        except (KeyError, TypeError, ValueError) as error:
            raise self._damaged(CALIBRATION, first_line(error)) from error

    def write_calibration(self, calibration: Calibration) -> None:
        """Write the calibration for the run's usual candidates."""
        write_json(self.path / CALIBRATION, asdict(calibration))

    def read_history(self) -> list[dict[str, Any]]:
        """Read one entry per epoch."""
        return list(self._json(HISTORY, lines=True))

    def write_history(self, history: list[dict[str, Any]]) -> None:
        """Write one line per epoch."""
        self._write_lines(HISTORY, history)

    def read_images(self, manifest: Manifest) -> Dataset:
        """Read the run's data as it was split."""
        try:
            records = [
                Record(
                    *(row["image"], row["attribute"], row["object"], row["split"], row["group"]),
                    digest=bytes.fromhex(row["digest"]),
                )
                for row in self._json(IMAGES, lines=True)
            ]
        except (KeyError, TypeError) as error:
            raise self._damaged(IMAGES, first_line(error)) from error
        return Dataset(manifest.data_source or "", records, listed_pairs=manifest.listed_pairs)

    def write_images(self, data: Dataset) -> None:
        """Write each image's path, labels, side and digest."""
        keys = ("image", "attribute", "object", "split", "group", "digest")
        rows = ((r.path, *r.pair, r.split, r.group, r.digest.hex()) for r in data.records)
        self._write_lines(IMAGES, [dict(zip(keys, row, strict=True)) for row in rows])

    def read_tensors(
        self, name: str, manifest: Manifest | None = None
    ) -> tuple[dict[str, Tensor], dict[str, str]]:
        """Read a tensor file and its metadata, checking it against the manifest's checksum."""
        try:
            expected = manifest.checksums.get(name) if manifest else None
            if expected and file_digest(self.path / name).hex() != expected:
                raise self._damaged(name, "its checksum has changed")
            with safetensors.safe_open(self.path / name, "pt") as file:
                tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
                return tensors, file.metadata() or {}
        except (OSError, safetensors.SafetensorError) as error:
            raise self._damaged(name, first_line(error)) from error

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
