"""Writing data sets whose photos are empty files, since readers open none."""

import csv
import os

from pairsight.data.dataset import DataSettings
from pairsight.data.sources import read_data

HEADER = ("image", "attribute", "object")


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def write_rows(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return path


def read(source, **settings):
    return read_data(source, DataSettings(**settings))


def read_rows(root, rows, **settings):
    return read(write_rows(root / "labels.csv", rows), **settings)


def places(data, root):
    return [os.path.relpath(record.path, root).replace(os.sep, "/") for record in data.records]


def kinds(data):
    return [problem.kind for problem in data.problems]
