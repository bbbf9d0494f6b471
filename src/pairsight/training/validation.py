"""Scoring the validation split while a network trains."""

from pairsight.core.devices import Workers
from pairsight.data.dataset import Dataset
from pairsight.features.images import ImageSet
from pairsight.methods.interface import Embeddings
from pairsight.metrics import Metrics
from pairsight.model.embedding import embed_set
from pairsight.model.network import Network
from pairsight.runs.fingerprint import in_content_order
from pairsight.scoring.bank import PrototypeBank
from pairsight.scoring.evaluation import candidate_pairs
from pairsight.training.divergence import finite_metrics


class Validation:
    """Scores the validation split with the current weights."""

    def __init__(self, network: Network, data: Dataset, world: str, workers: Workers) -> None:
        self.network, self.workers, vocabulary = network, workers, network.vocabulary
        records = in_content_order(data.part("val"))
        self.images = ImageSet(records, network.tower, workers)
        self.labels = vocabulary.encode(record.pair for record in records)
        self.pairs = candidate_pairs(vocabulary, vocabulary.encode(data.pairs("val")), world)

    def embed(self) -> tuple[PrototypeBank, Embeddings]:
        """Return the candidates' prototypes and the images' embeddings."""
        bank = PrototypeBank(self.network.method, self.pairs)
        return bank, embed_set(bank, self.images, self.workers)

    def __call__(self) -> Metrics | None:
        """Return the figures, or None if a score is NaN or infinitely high."""
        bank, images = self.embed()
        return finite_metrics(bank, self.network.vocabulary, images, self.labels)
