from torch import nn
from torch.nn.functional import normalize

from pairsight.methods import Method, Settings


class AdditiveSettings(Settings):
    width: int = 64
    scale: float = 20.0


class Additive(Method):
    settings_type = AdditiveSettings

    def __init__(self, settings, context):
        super().__init__(settings, context)
        attributes, objects = context.word_vectors(settings.width)
        self.attributes, self.objects = nn.Parameter(attributes), nn.Parameter(objects)
        self.image = nn.Linear(context.image_width, settings.width)

    def embed_pairs(self, concepts, pairs):
        return normalize(self.attributes[pairs[:, 0]] + self.objects[pairs[:, 1]], dim=1)

    def embed_images(self, features, concepts):
        return {"pair": normalize(self.image(features.pooled), dim=1)}

    def losses(self, batch):
        return self.classification_losses(batch, self.settings.scale)
