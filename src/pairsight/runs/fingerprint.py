"""Identifying a run's data, whatever the order of its rows and the places of its files."""

import hashlib

from pairsight.data.dataset import SPLITS, UNUSED, Dataset, Record


def in_content_order(records: list[Record]) -> list[Record]:
    """Sort records so that neither the order of rows nor the files' places affect a run."""
    return sorted(records, key=lambda record: (record.digest, record.pair, record.cells))


def data_fingerprint(data: Dataset) -> str:
    """Digest the images, labels and sides."""
    digest = hashlib.sha256()
    for split in (*SPLITS, UNUSED):
        for record in in_content_order(data.part(split)):
            digest.update(record.digest + repr((record.pair, split, *record.cells)).encode())
    digest.update(repr(sorted(data.all_pairs())).encode())
    return digest.hexdigest()[:32]
