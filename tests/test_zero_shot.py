"""Naming pairs from word lists alone."""

import pytest
import torch
from PIL import Image
from torch.nn.functional import normalize

import pairsight
from pairsight.backbones.image_tower import PIXELS
from pairsight.backbones.text_tower import TextTower


def transformers_output(folder, texts, path):
    import transformers

    full = {"padding": "max_length", "max_length": 64}
    padding = {"padding": True} if folder.endswith("clip") else full
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(
        texts, return_tensors="pt", **padding
    )
    processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
    pixels = processor(images=Image.open(path), return_tensors="pt")
    with torch.no_grad():
        return transformers.AutoModel.from_pretrained(folder)(tokens["input_ids"], **pixels)


def logits(model, path):
    tower, bank = model.network.tower, model.open_bank
    features = tower({PIXELS: torch.tensor(tower.preprocessing(path))[None]})
    return next(bank.rows(bank.embed([features])))[1]


@pytest.mark.parametrize("method", ["zero-shot", "clip"])
@pytest.mark.parametrize("name", ["clip", "dual-siglip", "dual-siglip2"])
def test_the_logits_equal_transformers(models, toy_records, tmp_path, name, method):
    settings, template = {}, "a photo of a {} {}."
    if method == "clip":
        settings, template = {"method.name": "clip", "scale": "model"}, "a photo of {} {}"
    model = pairsight.zero_shot(
        ["old", "Faux.Fur"],
        ["hat", "rain_coat"],
        tmp_path,
        backbone=models[name],
        settings=settings,
    )
    texts = [template.format(a, o) for a in ("faux fur", "old") for o in ("hat", "rain coat")]
    expected = transformers_output(models[name], texts, toy_records[0].path).logits_per_image
    torch.testing.assert_close(logits(model, toy_records[0].path), expected, atol=1e-3, rtol=0)


@pytest.fixture
def lists(tmp_path):
    (tmp_path / "a.txt").write_text("old\r\nA17\r\n\r\n", encoding="utf-16")
    (tmp_path / "o.txt").write_text("hat\nbag")
    files = ["--attributes", tmp_path / "a.txt", "--objects", tmp_path / "o.txt"]
    return ["zero-shot", *files, "--out", tmp_path / "run"]


def test_templates_names_and_allowed_pairs(
    models, toy_records, tmp_path, command, lists, monkeypatch
):
    (tmp_path / "names.csv").write_text("Label;Name\na17;suede\nA17;Nubuck\n")
    (tmp_path / "pairs.txt").write_text("A17, hat\nold bag\n")
    folder, path = models["dual-siglip2"], toy_records[0].path
    options = ["--template", "{attribute} {object}", "--template", "one {object}. {attribute}"]
    options += ["--names", tmp_path / "names.csv", "--pairs", tmp_path / "pairs.txt"]
    assert command(*lists, "--backbone", folder, *options, "--set", "most_prompts=6")[0] == 0

    texts = ["suede hat", "nubuck hat", "one hat. suede", "one hat. nubuck"]
    output = transformers_output(folder, [*texts, "old bag", "one bag. old"], path)
    vectors = normalize(torch.stack([part.mean(0) for part in output.text_embeds.split(4)]))
    expected = (torch.e**4 * output.image_embeds @ vectors.T).softmax(1)[0].tolist()
    monkeypatch.setattr(TextTower, "__init__", None)
    (result,) = pairsight.load(tmp_path / "run").predict(path, top_k=4)
    found = {(p.attribute, p.object): p.probability for p in result.predictions}
    assert found == pytest.approx(
        {("A17", "hat"): expected[0], ("old", "bag"): expected[1]}, abs=1e-4
    )


def test_too_many_prompts_are_sampled_and_said(models, command, lists):
    status, _, errors = command(
        *lists,
        "--backbone",
        models["clip"],
        "--set",
        "most_prompts=3",
        "--set",
        "size=auto",
        "--set",
        "area=auto",
    )
    assert (status, "method.most_prompts" in errors) == (0, True)


@pytest.mark.parametrize(
    ("backbone", "options", "names", "advice"),
    [
        ("dinov2", [], None, "CLIP or SigLIP"),
        ("clip", ["--template", "a {object}"], None, "needs both {attribute} and {object}"),
        ("clip", ["--set", "method.name=linear"], None, "needs training"),
        ("clip", [], "label,name\nodl,worn\n", "row 2: 'odl' is in neither list"),
        ("clip", [], "label,name\nold,worn,used\n", "Give each name its own row"),
        ("clip", ["--set", "feasibility.table=x.csv"], None, "--pairs"),
        ("clip", ["--set", "text.name=other"], None, "Leave out text.name"),
        ("clip", [], "old,worn\n", "needs the columns label and name"),
    ],
)
def test_bad_input_leaves_no_run(
    models, tmp_path, command, lists, backbone, options, names, advice
):
    if names:
        (tmp_path / "names.csv").write_text(names)
        options = ["--names", tmp_path / "names.csv"]
    status, _, errors = command(*lists, "--backbone", models[backbone], *options)
    assert (status, (tmp_path / "run").exists()) == (2, False)
    assert advice in errors
