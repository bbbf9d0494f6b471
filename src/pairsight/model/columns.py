"""A network's attribute columns: their labels, and their view of the open world."""

from collections.abc import Sequence

from pairsight.core.layout import ColumnLabels
from pairsight.core.vocabulary import Vocabulary
from pairsight.data.dataset import Record, encode_labels
from pairsight.model.network import Network
from pairsight.scoring.bank import PrototypeBank
from pairsight.scoring.fields import Chooser, FieldCalibration, FieldReader


def column_labels(
    records: Sequence[Record], vocabularies: Sequence[Vocabulary]
) -> list[ColumnLabels]:
    """Return each column's labels as numbers."""
    return [encode_labels(records, own, column) for column, own in enumerate(vocabularies)]


def open_reader(
    network: Network, calibration: FieldCalibration | None = None, first: Chooser | None = None
) -> FieldReader:
    """Return a reader in which each column chooses among all its pairs, or the first as given."""
    calibration = calibration or FieldCalibration.unfitted(network.layout, network.vocabularies)
    choosers = [] if first is None else [first]
    for column in range(len(choosers), len(network.methods)):
        vocabulary = network.vocabularies[column]
        bank = PrototypeBank(network.methods[column], vocabulary.all_pairs())
        choosers.append(Chooser(bank, vocabulary, calibration.columns[column].pairs))
    return FieldReader(choosers, calibration)
