"""Reading data and proving that its images decode, without decoding any of them twice."""

import numpy as np

from pairsight.data.dataset import Dataset
from pairsight.data.verification import SKETCH_SHAPE, Verified, add_digests, decode_all
from pairsight.features.cache import FeatureStore


def verify_once(data: Dataset) -> Verified:
    """Like `verify`, but trust the sketches that earlier runs left in the cache."""
    data = add_digests(data)
    store = FeatureStore("(photo checks)", {"tap": "sketch"}, SKETCH_SHAPE, "uint8")
    digests = list({record.digest for record in data.records})
    rows, values = store.find(digests), store.values()
    sketches = {digest: values[row] for digest, row in zip(digests, rows, strict=True) if row >= 0}
    known = set(sketches)
    try:
        data = decode_all(data, sketches)
    finally:
        if new := [digest for digest in sketches if digest not in known]:
            store.append(new, np.stack([sketches[digest] for digest in new]))
    return data, sketches
