"""The HTML report, read in a browser as its users read it."""

import base64
import io
import re
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from browsers import fits_the_screen
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from toy_data import draw_toy_set, toy_image

import pairsight
from pairsight.core.files import file_digest
from pairsight.core.layout import Column, Layout
from pairsight.curation import auditing
from pairsight.data.label_tables import write_label_table
from pairsight.metrics import evaluate_scores
from pairsight.reports import doubts, mistakes, plots
from pairsight.reports.expectations import TARGETS
from pairsight.reports.gallery import common_folder
from pairsight.reports.page import render_report, write_report

pytest_plugins = ["browsers"]

AWKWARD = {"blue": "<script>", "green": "=1+1", "yellow": 'a,"b', "bars": "<img src=x>$x^$"}
AWKWARD["pale red"] = "a pale red that the supplier calls dusty_rose_with_a_hint_of_terracotta"


def _filed(records, folder):
    """Give the photos a folder for each pair, in which their names repeat."""
    for record in records:
        colour, pattern, name = Path(record.path).name.split("-")
        path = folder / "photos" / colour / pattern / name
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(record.path, path)
        attribute, object_ = (AWKWARD.get(word, word) for word in record.pair)
        yield replace(record, path=str(path), attribute=attribute, object=object_)


@pytest.fixture(scope="module")
def shop(toy_records, tmp_path_factory):
    """A table of 256 photos, of which one in nine is labelled with the wrong object."""
    folder = tmp_path_factory.mktemp("shop")
    records, wrong = list(_filed(toy_records, folder)), set()
    for row in range(4, len(records), 9):
        record = records[row]
        records[row] = replace(record, object="night" if record.object == "day" else "day")
        wrong.add(str(Path(record.path).relative_to(folder)))
    write_label_table(records, folder / "labels.csv")
    return SimpleNamespace(folder=folder, table=folder / "labels.csv", wrong=wrong)


def _reported(model):
    return SimpleNamespace(model=model, address=write_report(model).as_uri())


@pytest.fixture(scope="module")
def audited(train_tiny, shop, tmp_path_factory):
    """A refitted run that stores a score for every row."""
    changes = {"training.folds": 3, "training.refit": True}
    model = train_tiny(tmp_path_factory.mktemp("audited"), "blend", changes, data=shop.table)
    assert auditing.is_stored(model)
    return _reported(model)


@pytest.fixture(scope="module")
def unaudited(train_tiny, shop, tmp_path_factory):
    changes = {"backbone.tune": "adapters", "backbone.tuned_blocks": 1, "training.epochs": 2}
    changes["training.select_on"] = "open"
    model = train_tiny(tmp_path_factory.mktemp("unaudited"), "i2cd", changes, data=shop.table)
    assert not auditing.is_stored(model)
    return _reported(model)


def _rows(page, name):
    rows = page.get_by_role("region", name=name).locator("tbody tr")
    return rows.evaluate_all("rows => rows.map(r => [...r.cells].map(c => c.textContent))")


def _drawn_words(page, selector):
    """Matplotlib draws text as outlines, each after a comment that spells it."""
    drawing = base64.b64decode(page.get_attribute(selector, "src").split(",")[1]).decode()
    return re.findall("<!-- (.*?) -->", drawing)


def test_labels_stay_text_and_every_word_is_explained(unaudited, page):
    page.goto(unaudited.address)
    text = page.inner_text("body")
    assert all(label in text for label in AWKWARD.values())
    assert all(title in text for title in ("taken for", "Object space", "Swapping"))
    assert page.locator("script").count() == 0
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert fits_the_screen(page)
    explained = " ".join(page.locator("dt").all_inner_texts()).lower()
    for word in ("world", "hm", "effect", "auc", "map", "operating point", "t-sne", "factor"):
        assert word in explained
    targets = page.locator("a").evaluate_all("links => links.map(link => link.hash)")
    assert {"#world", "#hm", "#effect"} <= set(targets)
    assert all(page.locator(f"dt{target}").count() == 1 for target in set(targets))


def test_each_plot_is_named_for_what_it_shows(unaudited, page):
    page.goto(unaudited.address)
    assert "Validation, open world" in page.inner_text("#training")
    assert "closed" not in page.inner_text("#training")
    legend = _drawn_words(page, "#curve img")
    drawn, standard = _rows(page, "The curves as drawn"), _rows(page, "The standard protocol")
    for number, world in enumerate(("open", "closed")):
        result = unaudited.model.evaluate("test", world)
        assert f"{world} world, area {result.auc_exact:.1f}" in legend
        assert drawn[number][:3] == [world, str(result.candidates), f"{result.auc_exact:.1f}"]
        assert standard[number][2] == f"{result.auc:.1f}"


@given(st.integers(0, 1000), st.integers(2, 30))
def test_the_drawn_outline_encloses_the_printed_area(seed, levels):
    random = np.random.default_rng(seed)
    scores = random.integers(levels, size=(24, 4)).astype(float)
    result = evaluate_scores(scores, np.arange(24) % 4, [True, True, False, False])
    across, up = plots.outline(result.exact_curve)
    assert (across[0], up[-1]) == (0, 0)
    assert np.trapezoid(up, across) / 100 == pytest.approx(result.auc_exact)


def test_a_pair_that_fails_often_ranks_before_one_that_failed_once():
    once, often, mostly_right, perfect = (("red", kind) for kind in ("bag", "hat", "cup", "pen"))
    called = {
        once: Counter({often: 1}),
        mostly_right: Counter({mostly_right: 95, once: 1, often: 4}),
        perfect: Counter({perfect: 1}),
        often: Counter({often: 2, perfect: 18}),
    }
    ranked = mistakes.weak_pairs(called)
    assert [(own.pair, own.taken_for) for own in ranked] == [
        (often, perfect),
        (once, often),
        (mostly_right, often),
    ]
    # Wilson's upper bound for no success in n trials is z² / (n + z²).
    assert ranked[1].interval == pytest.approx((0, 100 * 1.96**2 / (1 + 1.96**2)), abs=0.01)


def test_the_worst_pairs_and_the_grid_follow_the_answers(unaudited, page):
    assessment = unaudited.model.assess("test", "open")
    pairs = [" ".join(record.pair) for record in assessment.data.records]
    tested, right = Counter(pairs), Counter(np.array(pairs)[assessment.answers.correct].tolist())
    page.goto(unaudited.address)
    assert {row[0]: row[1] for row in _rows(page, "Worst pairs")} == {
        pair: f"{right[pair]} of {count}" for pair, count in tested.items() if right[pair] < count
    }
    shading = "nodes => nodes.map(n => [n.textContent, getComputedStyle(n).backgroundColor])"
    key = page.locator("#grid .key:not(.unseen)").evaluate_all(shading)
    ranges = {colour: list(map(int, re.findall(r"\d+", text))) for text, colour in key}
    cells = page.locator(".grid td:has(b)").evaluate_all(shading)
    assert (len(ranges), len(cells)) == (5, len(tested))
    assert len({colour for _, colour in cells}) > 1
    for text, colour in cells:
        assert ranges[colour][0] <= int(text.split("%")[0]) <= ranges[colour][1]


def test_row_names_stay_in_view_as_any_table_scrolls(audited, page):
    page.goto(audited.address)
    page.add_style_tag(content="tbody td { min-width: 40rem !important }")
    for region in page.locator(".scroll").all():
        assert region.evaluate("node => (node.scrollLeft = 1e4, node.scrollLeft)") > 0
        frame = region.bounding_box()
        box = region.locator("tbody th").first.bounding_box()
        assert box["x"] == pytest.approx(frame["x"], abs=1)
        assert box["width"] < frame["width"] / 2
    assert fits_the_screen(page)


def test_dark_mode_reaches_the_plots(unaudited, page):
    page.goto(unaudited.address)
    for scheme, is_dark in (("light", False), ("dark", True)):
        page.emulate_media(color_scheme=scheme)
        for part in ("h1", "#curve img", "#maps img", ".grid"):
            shot = Image.open(io.BytesIO(page.locator(part).first.screenshot()))
            grey = np.asarray(shot.convert("L")).astype(int)
            paper = np.median(grey)
            assert (paper < 110) == is_dark, part
            assert np.abs(grey - paper).max() > 100, part


def test_a_photo_is_named_by_its_path_from_the_table(audited, shop, page):
    page.goto(audited.address)
    names = page.locator("figcaption small").all_text_contents()
    assert names
    assert all(name.startswith("photos/") and (shop.folder / name).is_file() for name in names)
    assert f"by its path from {shop.folder}/" in page.inner_text("body")


def test_photos_that_lie_elsewhere_are_named_from_the_folder_that_they_share():
    photos = ["/disk/shoes/red/1.jpg", "/disk/shoes/reddish/1.jpg"]
    assert common_folder(photos, "/disk/labels.csv") == "/disk/"
    assert common_folder(photos, "/disk/sho/labels.csv") == "/disk/shoes/"
    assert common_folder(photos, "<rows>") == "/disk/shoes/"


def test_wrong_labels_come_from_every_row(audited, shop, page):
    page.goto(audited.address)
    section, audit = page.locator("#labels"), auditing.audit(audited.model)
    shown = section.locator("figcaption small").all_text_contents()
    assert len(shop.wrong.intersection(shown)) >= 0.9 * len(shop.wrong)
    text = section.inner_text()
    assert "All 256 rows" in text
    assert f"About {round(audit.expected_wrong)} labels are expected to be wrong" in text
    assert f"and {len(shown)} are shown" in text
    section.locator("summary").click()
    assert section.locator("img").last.is_visible()


def test_without_an_audit_the_page_says_what_was_not_checked(unaudited, page):
    page.goto(unaudited.address)
    text, result = page.inner_text("#labels"), unaudited.model.evaluate()
    assert f"Only these {result.images} photos were checked" in text
    assert "pairsight audit" in text
    assert "checks all 256 rows" in text


def test_the_report_leads_with_what_the_deployed_model_will_do(audited, page):
    model = audited.model
    page.goto(audited.address)
    lead, figure = page.locator("section").first, model.manifest.estimate.figures["pair"]
    assert "deployed model, estimated by cross-validation" in lead.locator(".basis").inner_text()
    card = lead.locator(".card").first.inner_text()
    assert card.startswith(f"{figure.value:.1f}%")
    assert f"{figure.low:.1f} to {figure.high:.1f}%" in card
    promises = [model.predictor().promise(target) for target in TARGETS]
    thresholds = {
        "whole pair": [promise.pair for promise in promises],
        "attribute": [promise.columns["attribute"] for promise in promises],
        "object": [promise.object for promise in promises],
    }
    assert {own.is_supported for row in thresholds.values() for own in row} == {True, False}
    assert {row[0]: row[2:] for row in _rows(page, "Expected accuracy")} == {
        name: [f"{own.answered:.0%}" if own.is_supported else "–" for own in row]
        for name, row in thresholds.items()
    }
    others = page.locator("section:not(#expected, #labels)")
    bases = others.locator(".basis").all_inner_texts()
    assert len(bases) == others.count()
    assert all(basis.startswith("The first model") for basis in bases)


def test_new_photos_measure_the_deployed_model(audited, page, tmp_path, command):
    records = list(_filed(draw_toy_set(tmp_path / "drawn", 3), tmp_path))
    random = np.random.default_rng(1)
    for record in records:
        toy_image(*Path(record.path).parts[-3:-1], random).save(record.path)
    records[0] = replace(records[0], object="teapot")
    records[1] = replace(records[1], attribute=AWKWARD["green"])
    write_label_table(records, table := tmp_path / "new.csv")
    assert command("report", audited.model.folder.path, table, "--out", tmp_path / "r.html")[0] == 0
    page.goto((tmp_path / "r.html").as_uri())
    result, text = audited.model.evaluate("test", "open", data=table), page.inner_text("#measured")
    assert "The deployed model, on 48 new photos." in text
    assert f"{result.accuracy:.1f}%\nof 48 photos" in text
    assert "'teapot' (1)" in text
    assert "first model" not in text
    # It trained on all 16 pairs, and on all of their rows.
    assert page.locator(".grid .unseen").count() == 0
    counts = page.locator(".grid td small").all_inner_texts()
    assert sum(int(count.split("/")[0]) for count in counts) == 256
    labels = page.inner_text("#labels")
    assert "All 256 rows" in labels
    assert "labelled =1+1 " in labels.split("Among the new photos")[1]


def test_a_rescored_run_shows_no_estimate_of_other_settings(trained):
    text = render_report(pairsight.load(trained("deca").folder.path, settings={"alpha": 0.9}))
    assert "What to expect" not in text
    assert "This run cannot promise an accuracy" in text


def test_doubtful_photos_that_moved_are_found_in_data_or_marked(audited, shop, tmp_path):
    audit = auditing.audit(audited.model)
    first = Path(next(row.record.path for row in audit.rows if row.record.split == "train"))
    shutil.copytree(shop.folder, tmp_path / "moved")
    content = first.read_bytes()
    try:
        shutil.copy(audit.rows[-1].record.path, first)
        assert render_report(audited.model).count("The photo has moved or changed") == 1
        text = render_report(audited.model, tmp_path / "moved" / "labels.csv")
    finally:
        first.write_bytes(content)
    assert "The photo has moved or changed" not in text
    assert f"moved/{first.relative_to(shop.folder)}<" in text


def test_a_doubt_names_only_the_columns_that_differ(toy_records):
    layout = Layout((Column("colours", several=True), Column("shade")), "kind")
    given = replace(toy_records[0], digest=file_digest(toy_records[0].path))
    given = given.with_labels((("red", "blue"), ()), "bag")
    rows = [
        auditing.Suspect(given, given.with_labels((("red",), ()), "bag"), 0.9),
        auditing.Suspect(given, given, 0.2),
    ]
    found = doubts.audited_doubts(auditing.Audit(rows, [], [], [], layout), layout, lambda _: None)
    assert (found.checked, found.disputed) == (2, 1)
    assert [photo.caption for photo in found.shown] == [
        "colours: labelled red, blue; the model says red (suspicion 90%)"
    ]
