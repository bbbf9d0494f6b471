"""The input size that suits a set of photos."""

import math

import numpy as np

from pairsight.core.photos import upright_size
from pairsight.data.dataset import Record

_SHAPE_SAMPLE = 200


def usual_size(records: list[Record], area: int, stride: int) -> tuple[int, int]:
    """Return the (height, width) of about this area that has the photos' median shape."""
    sample = records[:: math.ceil(len(records) / _SHAPE_SAMPLE)]
    sizes = [upright_size(record.path) for record in sample]
    aspect = float(np.clip(np.median([width / height for width, height in sizes]), 0.4, 2.5))
    height, width = math.sqrt(area / aspect), math.sqrt(area * aspect)
    return max(round(height / stride), 1) * stride, max(round(width / stride), 1) * stride
