"""Making a run that knows more words from one that is trained, without its training photos."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from pairsight.backbones.text_encoders import is_dual_encoder
from pairsight.core.console import say
from pairsight.core.errors import InputError, suggestion
from pairsight.core.vocabulary import Vocabulary, label_key, tidy
from pairsight.data.columns import column_key
from pairsight.data.dataset import DataSettings, Record
from pairsight.data.name_lists import read_names
from pairsight.data.sources import Source, read_data
from pairsight.features.images import ImageSet
from pairsight.features.verified_data import verify_once
from pairsight.model.columns import column_labels
from pairsight.model.extension import Extended
from pairsight.model.held_out import own_split, read_like_the_run, require_same_columns
from pairsight.model.model import Model
from pairsight.model.needs import can_gain_words
from pairsight.model.network import Network
from pairsight.recipes.resolving import Overrides
from pairsight.runs import folder as files
from pairsight.runs import ownership
from pairsight.runs.held_out_features import HeldOutFeatures
from pairsight.training.extended_run import write_extended_run
from pairsight.training.new_words import TOLERATED_LOSS, Material, fit_column
from pairsight.training.word_fitting import Likeness
from pairsight.training.zero_shot import Names, widen_zero_shot

MAX_NEW_PAIRS = 50_000
MAX_EXAMPLES = 10_000


def _listed(given: Names | None, encoding: str | None) -> list[str]:
    if isinstance(given, str | os.PathLike):
        return read_names(Path(given), encoding)
    return [name for name in map(tidy, given or ()) if name]


def _column_number(model: Model, name: str | None, is_needed: bool) -> int:
    names = [column.name for column in model.layout.columns]
    if name is None and is_needed and len(names) > 1:
        raise InputError(f"The run has the columns {', '.join(names)}. Choose one with --column.")
    if name is not None and column_key(name) not in map(column_key, names):
        raise InputError(f"The run has no column {name!r}. {suggestion(name, names)}")
    return 0 if name is None else list(map(column_key, names)).index(column_key(name))


def _examples(
    model: Model, source: Source, column: int | None, given: dict[str, Any]
) -> list[Record]:
    """Read the examples. With a `column`, their table needs none of the run's others."""
    settings, columns = DataSettings(**given), model.layout.columns
    if column is None or len(columns) == 1:
        data = read_like_the_run(model, source, settings)
        require_same_columns(model, data)
        records = data.records
    else:
        own = columns[column]
        form: dict[str, Any] = {
            "attribute_column": own.name,
            "several": (own.name,) * own.several,
            "object_column": model.recipe.data.object_column,
            "partial": model.layout.has_blanks,
        }
        data = read_data(source, DataSettings(**(form | given)))
        records = [
            r.with_labels(tuple(r.values[0] * (k == column) for k in range(len(columns))), r.object)
            for r in data.records
        ]
    if len(records) > MAX_EXAMPLES:
        raise InputError(f"{data.source}: has over {MAX_EXAMPLES:,} examples. Train on it instead.")
    data = verify_once(replace(data, records=records))[0]
    for line in data.require_usable(settings.skip_unusable):
        say(line)
    return data.records


def _unknown(vocabulary: Vocabulary, kind: str, names: Iterable[str]) -> tuple[str, ...]:
    distinct: dict[str, str] = {}
    for name in names:
        if name and vocabulary.find(kind, name) is None:
            distinct.setdefault(label_key(name), name)
    return tuple(distinct.values())


def _widened(
    model: Model, column: int, attributes: list[str], objects: list[str], examples: list[Record]
) -> list[Vocabulary]:
    new_objects = _unknown(model.vocabulary, "object", objects + [r.object for r in examples])
    widened, count = [], 0
    for number, old in enumerate(model.vocabularies):
        shown = [value for record in examples for value in record.values[number]]
        new = _unknown(old, "attribute", attributes * (number == column) + shown)
        widened.append(old.with_names(old.attributes + new, old.objects + new_objects))
        count += len(widened[-1].all_pairs()) - len(old.all_pairs())
    if not count:
        raise InputError(
            f"{model.folder.path}: knows all of these words already. Give new ones with "
            "--attributes, --objects or --examples."
        )
    if count > MAX_NEW_PAIRS and model.manifest.data_source is not None:
        raise InputError(
            f"These words make {count:,} new pairs, over the limit of {MAX_NEW_PAIRS:,}. Add "
            "fewer, or train again."
        )
    return widened


def _features(
    model: Model,
    network: Network,
    records: list[Record],
    vocabularies: list[Vocabulary],
    with_tokens: bool = False,
) -> HeldOutFeatures:
    labels = column_labels(records, vocabularies)
    if not records:
        return HeldOutFeatures(torch.zeros(0, network.tower.width), labels)
    images = ImageSet(records, network.tower, model.workers)
    return HeldOutFeatures.of(images, labels, len(records), with_tokens)


def _material(
    model: Model, network: Network, vocabularies: list[Vocabulary], records: list[Record]
) -> Material:
    def stored(name: str) -> HeldOutFeatures:
        kept = HeldOutFeatures.from_tensors(model.folder.read_tensors(name, model.manifest)[0])
        return kept.renumbered(model.vocabularies, vocabularies)

    if files.HELD_OUT in model.manifest.checksums:
        held_out = stored(files.HELD_OUT)
    else:
        say("This run keeps no validation features, so they are read from its validation photos.")
        validation = own_split(model, "val", "Put them back, or train again with the new words.")
        photos = sorted(validation.records, key=lambda record: record.digest)
        first = photos[: HeldOutFeatures.MOST_IMAGES]
        held_out = _features(model, network, first, vocabularies, with_tokens=True)
    examples = _features(model, network, records, vocabularies)
    if files.EXAMPLES in model.manifest.checksums:
        examples = stored(files.EXAMPLES).joined(examples)
    return Material(network, held_out, examples, Likeness(held_out.features))


def _require_evidence(model: Model, vocabularies: list[Vocabulary], records: list[Record]) -> None:
    for number, (new, old) in enumerate(zip(vocabularies, model.vocabularies, strict=True)):
        shown = {label_key(name) for r in records for name in (r.object, *r.values[number])}
        names = sorted({*new.attributes} - {*old.attributes} | {*new.objects} - {*old.objects})
        if lacking := [name for name in names if label_key(name) not in shown]:
            raise InputError(
                f"{model.recipe.backbone.name} has no text tower, so it cannot learn "
                f"{lacking[0]!r} from its name. Give a few photos of each new word with --examples."
            )


def extend(
    run: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    attributes: Names | None = None,
    objects: Names | None = None,
    examples: Source | None = None,
    column: str | None = None,
    overwrite: bool = False,
    settings: Overrides | None = None,
    device: str = "auto",
    **data_settings: Any,
) -> Model:
    """Add words to a run, by name or from a few photos each. Old pairs keep their scores.

    Args:
        run: A finished run, which stays as it is.
        out: The run folder to write.
        attributes: New names, or a file with one on each line.
        objects: Likewise.
        examples: Labelled photos. The words in them that the run lacks are added too.
        column: The attribute column that gains the words, if the run has several.
        overwrite: Replace the run that `out` holds, once the new one is whole.
        settings: As `load` takes them, such as the backbone's new place.
        device: As `load` takes it.
        **data_settings: How to read `examples`.
    """
    model = Model(run, settings, device)
    encoding = data_settings.get("encoding")
    named = _listed(attributes, encoding), _listed(objects, encoding)
    number = _column_number(model, column, bool(named[0]))
    if model.manifest.data_source is None:
        if examples is not None:
            raise InputError(f"{run}: was made without data, and takes names only. Use `train`.")
        return widen_zero_shot(model, _widened(model, 0, *named, [])[0], out, overwrite)
    if model.is_rescored:
        raise InputError("Words are added to a run as it is stored. Leave out the method's --set.")
    if not can_gain_words(model.recipe):
        raise InputError(
            f"The method {model.recipe.method['name']} cannot gain words after training. Train "
            "it again with them, or use the recipe default, fast, best or linear."
        )
    records = []
    if examples is not None:
        records = _examples(model, examples, None if column is None else number, data_settings)
    vocabularies, folder = _widened(model, number, *named, records), files.RunFolder(out)
    with ownership.sole_writer(folder):
        place, _ = ownership.place_to_write(folder, resume=False, overwrite=overwrite)
        network = model.unextended()
        if not is_dual_encoder(network.tower.weights):
            _require_evidence(model, vocabularies, records)
        material = _material(model, network, vocabularies, records)
        tensors: dict[str, torch.Tensor] = {}
        for k, calibration in enumerate(model.open_calibrations):
            if vocabularies[k] != network.vocabularies[k]:
                method = Extended(network, k, vocabularies[k], calibration, model.recipe)
                fit_column(material, k, method)
                tensors |= {f"{k}.{name}": value for name, value in method.added_state().items()}
        write_extended_run(place, model, material, vocabularies, tensors, records)
        ownership.conclude(folder, place)
    say(
        "Calibrated: the old words, whose pairs keep their scores. The new ones take at most "
        f"{TOLERATED_LOSS:.1%} of {len(material.held_out.features):,} validation photos from a "
        "right answer.\nNot calibrated: the new words. Their odds come from treating each old word "
        "as new, and no photo of theirs has tested them. `pairsight evaluate RUN DATA` does."
    )
    return Model(out, settings, device)
