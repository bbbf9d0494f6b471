"""Writing the folder of a run that has gained words."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from pairsight.core.files import write_bytes
from pairsight.core.vocabulary import Vocabulary
from pairsight.data.dataset import Record
from pairsight.features.images import ImageSet
from pairsight.features.verified_data import known_sketches
from pairsight.model.extension import extend_network
from pairsight.model.model import Model
from pairsight.runs import folder as files
from pairsight.runs import ownership
from pairsight.runs.manifest import AddedWords
from pairsight.runs.sketches import read_sketches, write_sketches
from pairsight.scoring.bank import PrototypeBank
from pairsight.scoring.candidates import ValidationSample
from pairsight.scoring.fields import FieldCalibration
from pairsight.training.new_words import Material


def _widened(
    stored: FieldCalibration | None, model: Model, vocabularies: list[Vocabulary]
) -> FieldCalibration | None:
    """A list's new values get its old ones' middle offset and threshold."""
    if stored is None:
        return None
    columns = list(stored.columns)
    for number, own in enumerate(stored.columns):
        if own.lists is not None:
            places = vocabularies[number].places_in(model.vocabularies[number])[0]
            offsets, thresholds = (
                tuple(np.append(values, np.median(values))[places].tolist())
                for values in (own.lists.offsets, own.lists.thresholds)
            )
            lists = replace(own.lists, offsets=offsets, thresholds=thresholds)
            columns[number] = replace(own, lists=lists)
    return replace(stored, columns=tuple(columns))


def _feasibility(model: Model, vocabulary: Vocabulary) -> Tensor:
    """The filter knows nothing of the new words, so their pairs all pass."""
    scores = model.folder.read_tensors(files.FEASIBILITY, model.manifest)[0]["scores"]
    grid = scores.view(len(model.vocabulary.attributes), -1)
    attributes, objects = vocabulary.places_in(model.vocabulary)
    return torch.nn.functional.pad(grid, (0, 1, 0, 1), value=torch.inf)[attributes][
        :, objects
    ].flatten()


def write_extended_run(
    place: files.RunFolder,
    model: Model,
    material: Material,
    vocabularies: list[Vocabulary],
    tensors: dict[str, Tensor],
    examples: list[Record],
) -> None:
    """Copy the trained files, and write the others for the widened vocabularies."""
    source, network = model.folder, material.network
    added = AddedWords(
        attributes=[
            sorted({*new.attributes} - {*old.attributes})
            for new, old in zip(vocabularies, network.vocabularies, strict=True)
        ],
        objects=sorted({*vocabularies[0].objects} - {*network.vocabulary.objects}),
    )
    # The trials know nothing of the new words, so they and their estimate are left behind.
    changes = {"status": "starting", "added": added, "estimate": None}
    manifest = model.manifest.model_copy(update=changes)
    deployed = model.trust.calibration if model.is_refitted else None
    manifest.deployed_calibration = _widened(deployed, model, vocabularies)
    ownership.start_afresh(place, manifest)
    for name in filter(
        source.has, (files.RECIPE, files.HISTORY, files.WEIGHTS, files.REFIT_WEIGHTS)
    ):
        source.check(name, model.manifest)
        write_bytes(place.path / name, source.file(name).read_bytes())
    if source.has(files.IMAGES):
        data = source.read_images(model.manifest)
        trained = [replace(record, split="train") for record in examples]
        data = replace(data, records=data.records + trained)
        place.write_images(data)
        sketches = read_sketches(source, model.manifest) | known_sketches(examples)
        if all(record.digest in sketches for record in data.records):
            write_sketches(place, data, sketches)
    if (familiarity := model.trust.familiarity) is not None:
        if examples:
            for batch in ImageSet(examples, model.deployed.tower, model.workers).features():
                familiarity = familiarity.with_photos(batch.pooled)
        place.write_tensors(model.trust.familiar_file, familiarity.to_tensors())
    place.write_vocabulary(*vocabularies)
    fields = _widened(model.field_calibration, model, vocabularies)
    place.write_calibration(model.calibration_for(), fields)
    place.write_tensors(files.WORDS, tensors)
    if material.held_out.tokens is None:
        place.write_tensors(files.HELD_OUT, material.held_out.to_tensors())
    place.write_tensors(files.EXAMPLES, material.examples.to_tensors())
    if manifest.feasibility_threshold is not None:
        place.write_tensors(files.FEASIBILITY, {"scores": _feasibility(model, vocabularies[0])})
    if model.layout.is_one_pair:
        extend_network(network, vocabularies, model.open_calibrations, model.recipe, tensors)
        labels = material.held_out.labels[0].cases()[1]
        features = material.held_out.on(network.device)
        images = PrototypeBank(network.method, labels[:1]).embed([features])
        place.write_tensors(files.VALIDATION, ValidationSample(images, labels).to_tensors())
    manifest.status = "finished"
    place.write_manifest(manifest)
