"""Reading data and proving that its images decode, without decoding any of them twice."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pairsight.data.dataset import Dataset, Record
from pairsight.data.verification import SKETCH_SHAPE, Sketch, Verified, add_digests, decode_all
from pairsight.features.cache import FeatureStore


def _store() -> FeatureStore:
    return FeatureStore("(photo checks)", {"tap": "smooth sketch"}, SKETCH_SHAPE, "uint8")


def _cached(store: FeatureStore, records: Sequence[Record]) -> dict[bytes, Sketch]:
    digests = list({record.digest for record in records})
    rows, values = store.find(digests), store.values()
    return {digest: values[row] for digest, row in zip(digests, rows, strict=True) if row >= 0}


def verify_once(data: Dataset) -> Verified:
    """Like `verify`, but trust the sketches that earlier runs left in the cache."""
    data, store = add_digests(data), _store()
    sketches = _cached(store, data.records)
    known = set(sketches)
    try:
        data = decode_all(data, sketches)
    finally:
        if new := [digest for digest in sketches if digest not in known]:
            store.append(new, np.stack([sketches[digest] for digest in new]))
    return data, sketches


def known_sketches(records: Sequence[Record]) -> dict[bytes, Sketch]:
    """Return the sketches of verified records, where the cache or their files have them."""
    sketches = _cached(_store(), records)
    if missing := [replace(r, split=None) for r in records if r.digest not in sketches]:
        wanted, found = {r.digest for r in missing}, verify_once(Dataset("", missing))[1]
        sketches |= {digest: found[digest] for digest in wanted.intersection(found)}
    return sketches
