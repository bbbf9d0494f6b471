"""Exporting a predictor as one ONNX graph, from pixels to calibrated probabilities."""

import contextlib
import io
import logging
import shutil
import tempfile
import warnings
from dataclasses import asdict
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from torch import Tensor, nn

from pairsight.backbones.image_tower import PIXELS
from pairsight.core import photos
from pairsight.core.errors import InputError, PairsightError, first_line
from pairsight.core.files import write_json
from pairsight.model.predictor import Predictor
from pairsight.scoring.bank import as_logits

MODEL = "model.onnx"
_TOLERANCE = 1e-3


class _Graph(nn.Module):
    """The prototypes are constants here, so no text tower is exported."""

    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        self.tower, self.method = predictor.network.tower, predictor.network.method
        self.bank, self.calibration = predictor.bank, predictor.calibration
        self.kept = torch.from_numpy(np.flatnonzero(predictor.allowed))
        self.seen = torch.from_numpy(predictor.seen[predictor.allowed])

    def forward(self, pixels: Tensor) -> Tensor:
        bank, method = self.bank, self.method
        images = method.embed_images(self.tower({PIXELS: pixels}), bank.concepts)
        scores = method.score(images, bank.prototypes, bank.pair_tensor)
        if method.has_normaliser:
            scores = method.combine(images, scores.log_softmax(1), bank.pair_tensor)
        return self.calibration.probabilities(as_logits(method, scores)[:, self.kept], self.seen)


def _write_graph(predictor: Predictor, path: Path) -> None:
    size = predictor.network.tower.preprocessing
    shape = (3, size.height, size.width, 3)
    pixels = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()), torch.no_grad():
            warnings.simplefilter("ignore")  # The exporter's warnings concern its own internals.
            torch.onnx.export(
                _Graph(predictor).eval(),
                (torch.from_numpy(pixels[:2]),),
                path,
                input_names=["pixels"],
                output_names=["probabilities"],
                dynamic_shapes=({0: torch.export.Dim("batch")},),
                external_data=False,
                verbose=False,
            )
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        exported = session.run(None, {"pixels": pixels})[0]
    except Exception as error:  # The exporter and the runtime each have their own types.
        raise PairsightError(
            f"This model cannot be exported to ONNX ({first_line(error)}). "
            "Train with another backbone, or use `pairsight serve`."
        ) from error
    with torch.no_grad():
        images = predictor.bank.embed([predictor.network.tower({PIXELS: torch.from_numpy(pixels)})])
    expected = torch.cat([block for _, block in predictor.probabilities(images)]).numpy()
    if not (gap := np.abs(exported - expected[:, predictor.allowed]).max()) <= _TOLERANCE:
        raise PairsightError(
            f"The exported model's probabilities differ from the run's by {gap:.2g}, so it was "
            "not kept. Use `pairsight serve` for this run."
        )


def export_onnx(predictor: Predictor, out: Path, overwrite: bool = False) -> None:
    """Write the model, its labels, its preprocessing and a script that needs no torch."""
    taken = out.exists() and (not out.is_dir() or any(out.iterdir()))
    if taken and not (overwrite and (out / MODEL).exists()):
        raise InputError(
            f"{out}: is not empty. Choose a new --out folder or, if it holds an earlier export, "
            "pass --overwrite."
        )
    out.resolve().parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export.", dir=out.resolve().parent) as name:
        staging, names = Path(name), predictor.network.vocabulary.names
        _write_graph(predictor, staging / MODEL)
        kept = zip(
            predictor.bank.pairs[predictor.allowed], predictor.seen[predictor.allowed], strict=True
        )
        labels = [
            {"attribute": names(p)[0], "object": names(p)[1], "seen": bool(s)} for p, s in kept
        ]
        write_json(staging / "labels.json", labels)
        write_json(staging / "preprocessing.json", asdict(predictor.network.tower.preprocessing))
        shutil.copyfile(photos.__file__, staging / "photos.py")
        shutil.copyfile(Path(__file__).with_name("predict.py.txt"), staging / "predict.py")
        out.mkdir(exist_ok=True)
        for file in staging.iterdir():
            file.replace(out / file.name)
