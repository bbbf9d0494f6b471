"""The sketches of a run's photos, by which their copies are known once the photos have gone."""

import torch

from pairsight.data.dataset import Dataset
from pairsight.data.verification import Sketch, stacked
from pairsight.features.verified_data import known_sketches
from pairsight.runs import folder as files
from pairsight.runs.manifest import Manifest


def _digests(data: Dataset) -> list[bytes]:
    return sorted({record.digest for record in data.records})


def write_sketches(folder: files.RunFolder, data: Dataset, sketches: dict[bytes, Sketch]) -> None:
    """Store one sketch for each distinct photo."""
    folder.write_tensors(
        files.SKETCHES, {"sketches": torch.from_numpy(stacked(sketches, _digests(data)))}
    )


def read_sketches(folder: files.RunFolder, manifest: Manifest) -> dict[bytes, Sketch]:
    """Return them by digest. A run of format 1 has only those that its photos still give."""
    data = folder.read_images(manifest)
    if files.SKETCHES not in manifest.checksums:
        return known_sketches(data.records)
    sketches = folder.read_tensors(files.SKETCHES, manifest)[0]["sketches"].numpy()
    return dict(zip(_digests(data), sketches, strict=True))
