import pytest
import torch
from method_parts import VOCABULARY, build, random_batch

import pairsight
from pairsight.nn.heads import Dropout
from pairsight.nn.unit_length import unit_length
from pairsight.scoring.bank import PrototypeBank

ALL = ["attribute", "object", "pair"]


@pytest.mark.parametrize("spaces", [ALL, ALL[1:], ALL[::2], ALL[:2], ALL[2:]])
@pytest.mark.parametrize(("similarity", "composer"), [("cosine", "release"), ("dot", "paper")])
@torch.no_grad()
def test_equations_3_to_7_against_a_slow_loop(tiny_settings, spaces, similarity, composer):
    changes = {"spaces": spaces, "similarity": similarity, "composer": composer}
    network = build("deca", tiny_settings["deca"] | changes)
    method, batch = network.method, random_batch(network.tower.width)
    scale = 10 if similarity == "cosine" else 1

    def effect(image, space, a, o):
        words = method.tables["attribute"][a], method.tables["object"][o]
        prototype = (
            method.composer(torch.cat(words)) if space == "pair" else words[ALL.index(space)]
        )
        point = method.heads[space](batch.features.pooled[image])
        return (
            point @ prototype / (point.norm() * prototype.norm() if similarity == "cosine" else 1)
        )

    classes = {"attribute": [(a, 0) for a in range(4)], "object": [(0, o) for o in range(4)]}
    classes["pair"] = VOCABULARY.seen
    labels = dict(zip(ALL, (batch.attributes, batch.objects, batch.pairs), strict=True))
    losses = method.losses(batch)
    assert list(losses) == spaces
    for space in spaces:
        terms = []
        for image, label in enumerate(labels[space]):
            logits = scale * torch.stack([effect(image, space, *pair) for pair in classes[space]])
            terms.append(logits.logsumexp(0) - logits[label])
        weight = 1 if space == "pair" else 0.5
        torch.testing.assert_close(losses[space], weight * torch.stack(terms).mean())

    bank = PrototypeBank(method, VOCABULARY.all_pairs())
    ((_, scores),) = bank.rows(bank.embed([batch.features]))
    for column, pair in enumerate(bank.pairs):
        expected = sum((0.6 if s == "pair" else 0.4) * effect(0, s, *pair) for s in spaces)
        torch.testing.assert_close(scores[0, column], expected)
    assert "pair" not in spaces or (bank.prototypes.min() >= 0) == (composer == "release")


def test_alpha_changes_after_training_and_nothing_else_does(trained):
    run = trained().folder.path
    changed = pairsight.load(run, settings={"alpha": 1.0})
    assert changed.evaluate("val").best_hm_bias != trained().evaluate("val").best_hm_bias
    assert changed.calibration_for() != trained().calibration_for()
    with pytest.raises(pairsight.InputError, match=r"method\.width cannot change after training"):
        pairsight.load(run, settings={"method.width": 8})


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_fast_dropout_behaves_like_torchs(rate):
    torch.manual_seed(0)
    ones = torch.ones(20_001, 4)
    ours, theirs = Dropout(rate)(ones), torch.nn.Dropout(rate)(ones)
    torch.testing.assert_close(ours.unique(), theirs.unique())
    torch.testing.assert_close(
        (ours == 0).float().mean(0), torch.full((4,), rate), atol=0.015, rtol=0
    )
    assert Dropout(rate).eval()(ones).equal(ones)


def test_unit_length_equals_normalize_with_gradients():
    vectors, upstream = torch.randn(2, 5, 7, generator=torch.Generator().manual_seed(0))
    vectors[0] = 0
    vectors.requires_grad_()
    results = [unit_length(vectors), torch.nn.functional.normalize(vectors, dim=1)]
    torch.testing.assert_close(*([r, *torch.autograd.grad(r, vectors, upstream)] for r in results))
