"""Checking all of a run's files, before any of them is relied on."""

from pairsight.runs import folder as files
from pairsight.runs.manifest import Manifest


def _check(folder: files.RunFolder, manifest: Manifest, name: str) -> None:
    readers = {
        files.IMAGES: folder.read_images,
        files.VOCABULARY: folder.read_vocabulary,
        files.HISTORY: folder.read_history,
        files.CALIBRATION: folder.read_calibration,
    }
    if manifest.checksum_of(name) is None and name in readers:
        readers[name](manifest)
    else:
        folder.check(name, manifest)


def check_opened(folder: files.RunFolder, manifest: Manifest) -> None:
    """Check the text files that opening a run does not read. Prediction can do without two."""
    for name in (files.CALIBRATION, *filter(folder.has, (files.IMAGES, files.HISTORY))):
        _check(folder, manifest, name)


def check_resumed(folder: files.RunFolder, manifest: Manifest, has_first_model: bool) -> None:
    """Check every file that going on with a run would not write again."""
    names = [files.RECIPE, files.VOCABULARY]
    if has_first_model:
        names += [files.WEIGHTS, files.CALIBRATION, files.HISTORY, *manifest.checksums]
        names += [files.VALIDATION] * (bool(manifest.data_source) and manifest.layout.is_one_pair)
        names += [files.FEASIBILITY] * (manifest.feasibility_threshold is not None)
    if manifest.status == "finished" and manifest.data_source is not None:
        names.append(files.IMAGES)
    for name in dict.fromkeys(names):
        _check(folder, manifest, name)
