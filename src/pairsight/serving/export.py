"""Exporting a predictor as one ONNX graph, from pixels to calibrated probabilities."""

import contextlib
import io
import logging
import shutil
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from torch import Tensor, nn

from pairsight.backbones.image_tower import PIXELS
from pairsight.core import photos
from pairsight.core.console import say
from pairsight.core.devices import Workers
from pairsight.core.errors import InputError, PairsightError, first_line
from pairsight.core.files import PARTIAL_SUFFIX, write_json
from pairsight.core.outputs import Output, check_output, starts_like
from pairsight.core.staging import staging_folder
from pairsight.model.predictor import Predictor
from pairsight.scoring.bank import as_logits

MODEL = "model.onnx"
_PREPROCESSING = "preprocessing.json"
_TOLERANCE = 1e-3
_STARTS = {
    MODEL: rb"\x08.\x12\x07pytorch",
    _PREPROCESSING: rb'\{\s*"height": \d+,\s*"width": \d+',
    "labels.json": rb'\[\s*\{\s*"attribute":[^\n]*\s*"object":[^\n]*\s*"seen":',
    "fields.json": rb'\{\s*"object": \{\s*"output": "objects"',
    "photos.py": rb".*\nclass UnreadablePhotoError",
    "predict.py": rb'"""Name the attribute and the object in photos',
}
"""How each file of an export starts."""


class _Graph(nn.Module):
    """The prototypes are constants here, so no text tower is exported."""

    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        self.tower, self.methods = predictor.network.tower, nn.ModuleList(predictor.network.methods)
        self.reader = predictor.reader
        self.kept = torch.from_numpy(np.flatnonzero(predictor.allowed))

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        features, joints = self.tower({PIXELS: pixels}, plainly=True), []
        for chooser in self.reader.choosers:
            bank, method = chooser.bank, chooser.bank.method
            images = method.embed_images(features, bank.concepts)
            scores = method.score(images, bank.prototypes, bank.pair_tensor)
            if method.has_normaliser:
                scores = method.combine(images, scores.log_softmax(1), bank.pair_tensor)
            joints.append(chooser.probabilities(as_logits(method, scores)))
        fields = self.reader.fields(joints)
        return joints[0][:, self.kept], fields.objects, *fields.attributes


def _fields(predictor: Predictor) -> dict[str, Any]:
    """Name the graph's outputs after the first, and their columns."""
    network, columns = predictor.network, []
    for number, column in enumerate(network.layout.columns):
        lists = predictor.reader.calibration.columns[number].lists
        own = {"column": column.name, "output": f"attributes_{number}"}
        more = {"thresholds": lists.thresholds} if lists else {}
        columns.append(own | {"names": network.vocabularies[number].attributes} | more)
    objects = {"output": "objects", "names": network.vocabulary.objects}
    return {"object": objects, "attributes": columns}


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Hold back the exporter's messages, which concern its own internals."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            yield
    finally:
        logger.setLevel(level)


def _write_graph(predictor: Predictor, path: Path) -> None:
    size = predictor.network.tower.preprocessing
    shape = (3, size.height, size.width, 3)
    pixels = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    try:
        with _quietly(), torch.no_grad():
            torch.onnx.export(
                _Graph(predictor).eval(),
                (torch.from_numpy(pixels[:2]),),
                path,
                input_names=["pixels"],
                output_names=[
                    "probabilities",
                    "objects",
                    *(own["output"] for own in _fields(predictor)["attributes"]),
                ],
                dynamic_shapes=({0: torch.export.Dim("batch")},),
                external_data=False,
                verbose=False,
            )
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        exported = np.hstack(session.run(None, {"pixels": pixels}))
    except (OSError, MemoryError):  # The machine is at fault, not the model.
        raise
    except Exception as error:  # The exporter and the runtime each have their own types.
        raise PairsightError(
            f"This model cannot be exported to ONNX ({first_line(error)}). "
            "Train with another backbone, or use `pairsight serve`."
        ) from error
    with torch.no_grad():
        features = predictor.network.tower({PIXELS: torch.from_numpy(pixels)}, plainly=True)
        images = predictor.embed(features)
    pairs = torch.cat([block for _, block in predictor.probabilities(images[0])])
    fields = predictor.reader.read(images)
    expected = torch.cat(
        [pairs[:, torch.from_numpy(predictor.allowed)], fields.objects, *fields.attributes], 1
    )
    if not (gap := np.abs(exported - expected.numpy()).max()) <= _TOLERANCE:
        raise PairsightError(
            f"The exported model's probabilities differ from the run's by {gap:.2g}, so it was "
            "not kept. Use `pairsight serve` for this run."
        )


def _write_files(predictor: Predictor, folder: Path) -> None:
    network, own = predictor.network, predictor.network.workers
    if (engine := network.tower.engine) in ("bf16", "int8"):
        say(
            f"The export is in float32, so its probabilities differ a little from the {engine} "
            "engine's. They are those of --set backbone.engine=exact."
        )
    network.place(Workers("cpu", "fp32"))  # The runtime lacks most operations in half precision.
    try:
        _write_graph(predictor, folder / MODEL)
    finally:
        network.place(own or Workers("cpu"))
    names, allowed = predictor.network.vocabulary.names, predictor.allowed
    kept = zip(predictor.bank.pairs[allowed], predictor.seen[allowed], strict=True)
    labels = [{"attribute": names(p)[0], "object": names(p)[1], "seen": bool(s)} for p, s in kept]
    write_json(folder / "labels.json", labels)
    write_json(folder / "fields.json", _fields(predictor))
    write_json(folder / _PREPROCESSING, asdict(predictor.network.tower.preprocessing))
    shutil.copyfile(photos.__file__, folder / "photos.py")
    shutil.copyfile(Path(__file__).with_name("predict.py.txt"), folder / "predict.py")


def check_export_folder(out: Path, overwrite: bool, inputs: Sequence[Path | None] = ()) -> None:
    """Refuse a folder that is not new, empty or, with `overwrite`, an earlier export."""
    for name, start in _STARTS.items():
        check_output(out / name, Output("export", "--out", starts_like(start)), inputs)
    place = out.resolve()
    taken = place.exists() and any(place.iterdir())
    if taken and not (overwrite and (place / _PREPROCESSING).exists()):
        raise InputError(
            f"{out}: is not empty. Choose a new --out folder or, if it holds an earlier export, "
            "pass --overwrite."
        )


def export_onnx(predictor: Predictor, out: Path, overwrite: bool = False) -> None:
    """Write the model, its labels, its preprocessing and a script that needs no torch."""
    check_export_folder(out, overwrite)
    place, contents = out.resolve(), [*_STARTS, f"{MODEL}.data", f".*{PARTIAL_SUFFIX}"]
    try:
        with staging_folder(place.parent, "export", contents) as staging:
            _write_files(predictor, staging)
            place.mkdir(exist_ok=True)
            # The file that marks an export goes first, so a half-moved one can be overwritten.
            for file in sorted(staging.iterdir(), key=lambda file: file.name != _PREPROCESSING):
                file.replace(place / file.name)
    except OSError as error:
        raise PairsightError(
            f"{out}: cannot be written ({error.strerror or error}). "
            "Free some disk space or choose an --out that you can write to."
        ) from error
