"""The served page in a browser, on a desktop and on a phone."""

import re
import shutil
from pathlib import Path

import pytest
from browsers import fits_the_screen
from PIL import Image
from playwright.sync_api import expect
from served import LIMIT, running

from pairsight.core.photos import open_photo
from pairsight.data.endings import IMAGE_SUFFIXES
from pairsight.serving import server

pytest_plugins = ["browsers", "served"]

FAILED_REQUEST = "Failed to load resource"
expect.set_options(timeout=30_000)


@pytest.fixture
def opened(page, served_address):
    page.goto(served_address)
    expect(page.locator("#labels")).to_be_visible()
    yield page
    assert fits_the_screen(page)


@pytest.fixture(scope="module")
def paths(toy_records):
    return [Path(toy_records[number].path) for number in (0, 100, 250)]


def drop(page, *paths):
    """Drag from a file manager, which a script's own events cannot imitate for folders."""
    session = page.context.new_cdp_session(page)
    data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": kind, "x": 99, "y": 99, "data": data})


def status(page):
    return page.get_by_role("status")


def name_of(prediction):
    return f"{prediction.attribute} {prediction.object}"


def test_every_dropped_photo_is_named_and_spoken(opened, served_model, paths):
    expect(opened.locator("#knows")).to_contain_text("4 objects (<img src=x>, day, night, rows)")
    drop(opened, *paths)
    results = served_model.predict(paths, top_k=5)
    expect(opened.get_by_role("heading", level=2)).to_have_text([path.name for path in paths])
    expect(opened.locator("li b")).to_have_text(
        [name_of(p) for result in results for p in result.predictions]
    )
    unseen = sum(not p.seen for result in results for p in result.predictions)
    expect(opened.locator("li .unseen")).to_have_count(unseen)
    for path, result in zip(paths, results, strict=True):
        expect(status(opened)).to_contain_text(f"{path.name}: {name_of(result.best)}, ")
    assert results[0].best.attribute == "<script>"
    opened.get_by_role("button", name="Clear").click()
    expect(opened.locator("article")).to_have_count(0)


def test_a_folder_is_searched_and_nothing_is_left_out_in_silence(opened, paths, tmp_path):
    opened.expect_errors(FAILED_REQUEST)
    folder = tmp_path / "stock"
    (folder / "deep").mkdir(parents=True)
    drop(opened, folder)
    expect(status(opened)).to_contain_text("That holds no photo")
    names = [f"deep/{n}{suffix.upper()}" for n, suffix in enumerate(sorted(IMAGE_SUFFIXES))]
    for name in (*names, "._1.png"):
        shutil.copy(paths[0], folder / name)
    for name in ("torn <b>.jpg", *(f"{number}.txt" for number in range(120))):
        (folder / name).write_text("x")
    for add in (lambda: drop(opened, folder), lambda: opened.set_input_files("#folder", folder)):
        add()
        expect(status(opened)).to_contain_text(f"Named {len(names)} of {len(names) + 1} photos.")
        expect(status(opened)).to_contain_text(re.compile("1 failed.*Left out 120 files"))
        expect(opened.locator("h2")).to_have_text([f"stock/{n}" for n in (*names, "torn <b>.jpg")])
        expect(opened.locator("article .failed")).to_have_text(re.compile("^empty, or not an"))
        opened.click("#clear")


def test_too_much_is_refused_before_it_is_sent(opened):
    sent = []
    opened.on("request", lambda request: sent.append(request.url))
    many = [{"name": f"{n}.png", "mimeType": "image/png", "buffer": b"x"} for n in range(1001)]
    opened.set_input_files("#file", many)
    expect(status(opened)).to_contain_text("1,000 photos at most, so none was added")
    opened.set_input_files("#file", many[0] | {"name": "a" * 200, "buffer": bytes(LIMIT + 1)})
    expect(status(opened)).to_contain_text("larger than 0.2 MB")
    assert not sent


def test_a_pasted_photo_is_named(opened, served_model, paths):
    opened.context.grant_permissions(["clipboard-read", "clipboard-write"])
    opened.evaluate("navigator.clipboard.writeText('https://shop.example/a.jpg')")
    opened.keyboard.press("ControlOrMeta+V")
    expect(status(opened)).to_contain_text("not links or text")
    copy = """bytes => navigator.clipboard.write([new ClipboardItem({
        "image/png": new Blob([new Uint8Array(bytes)], {type: "image/png"})
    })])"""
    opened.evaluate(copy, list(paths[1].read_bytes()))
    opened.keyboard.press("ControlOrMeta+V")
    expect(status(opened)).to_contain_text(name_of(served_model.predict(paths[1])[0].best))


def test_a_heic_photo_has_a_preview(opened, paths, tmp_path):
    open_photo(paths[1]).resize((640, 480), Image.Resampling.NEAREST).save(tmp_path / "IMG.HEIC")
    opened.set_input_files("#file", tmp_path / "IMG.HEIC")
    expect(opened.get_by_alt_text("Preview of IMG.HEIC")).to_have_js_property("naturalWidth", 320)


def test_doubtful_answers_are_marked_and_options_ask_again(opened, paths, strange_photo):
    opened.set_input_files("#file", [paths[1], strange_photo])
    usual, strange = opened.locator("article").first, opened.locator("article").last
    expect(status(opened)).to_contain_text(re.compile(r"static\.png: .* Unfamiliar: "))
    expect(strange).to_contain_text("Unfamiliar: ")
    expect(usual.locator(".warning")).to_have_count(0)
    opened.get_by_label("Mark answers unsure").select_option("target_accuracy=0.95")
    expect(strange.locator(".warning")).to_have_text([re.compile("Unfam"), re.compile("Unsure")])
    expect(opened.locator("#promise")).to_contain_text("For 95% of the answers")
    opened.select_option("#object", "rows")
    expect(usual.locator("li b")).to_have_text([re.compile(" rows$")] * 4)


def test_a_proxys_errors_are_put_into_words(page, proxy, paths):
    page.expect_errors(FAILED_REQUEST)
    proxy.is_down = lambda path: path.endswith("/labels")
    page.goto(proxy.address + "?object=day")
    expect(page.locator("#knows")).to_contain_text("could not be loaded. A proxy cannot reach")
    expect(page.locator("#ignored")).to_contain_text("does not use ?object=day")
    proxy.is_down = lambda path: False
    cases = [
        ((413,), "larger than a proxy in front of the server allows"),
        ((502,), "A proxy cannot reach the server"),
        ((504, b""), "gave up waiting for the server. (HTTP 504)"),
        ((401, b'{"message": "no"}'), "not signed in"),
        ((200, b"<form>Sign in</form>"), "such as a sign-in page"),
        ((503, b"null"), "busy or down"),
        (("hang up",), "cannot be reached"),
    ]
    for reply, words in cases:
        proxy.reply_with(*reply)
        page.set_input_files("#file", paths[0])
        expect(status(page)).to_contain_text(words)
    assert "nginx" not in page.inner_text("body")
    proxy.reply_with(503, Retry_After="0")
    page.get_by_role("button", name="Try again").click()
    expect(status(page)).to_contain_text("Named 6 of 6 photos")
    expect(page.locator("#knows")).to_contain_text("This model knows")
    assert fits_the_screen(page)


def test_the_page_gives_up_on_a_stalled_server(page, proxy, paths):
    page.clock.install()
    page.goto(proxy.address)
    proxy.reply_with("stall")
    page.set_input_files("#file", paths[0])
    expect(status(page)).to_contain_text("Looking at 1 photo…")
    assert proxy.stalled.wait(30)
    page.clock.fast_forward(91_000)
    expect(status(page)).to_contain_text("No answer came in 90 s")


def luminance(colour):
    linear = [((int(v) / 255 + 0.055) / 1.055) ** 2.4 for v in re.findall(r"\d+", colour)[:3]]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


COLOURS_OF_TEXT = """() => [...document.querySelectorAll("body *")]
    .filter(e => e.checkVisibility() && [...e.childNodes].some(n => n.data?.trim()))
    .map(e => {
        let back = e;
        while (getComputedStyle(back).backgroundColor.endsWith(", 0)")) back = back.parentElement;
        return [getComputedStyle(e).color, getComputedStyle(back).backgroundColor];
    })"""


def test_text_is_legible_in_light_and_in_dark(opened, paths, strange_photo):
    opened.expect_errors(FAILED_REQUEST)
    opened.set_input_files("#file", [paths[0], strange_photo, __file__])
    expect(status(opened)).to_contain_text("not an image")
    for scheme in ("light", "dark"):
        opened.emulate_media(color_scheme=scheme)
        for colours in opened.evaluate(COLOURS_OF_TEXT):
            ink, paper = (luminance(colour) + 0.05 for colour in colours)
            assert (ink / paper if scheme == "dark" else paper / ink) >= 4.5


def test_a_named_sites_page_reads_answers(page, proxy, served_model, served_address, paths):
    page.expect_errors("CORS policy", FAILED_REQUEST)
    page.goto(proxy.origin)
    ask = """([address, bytes]) => fetch(`${address}/predict`, {
        method: "POST", body: new Blob([new Uint8Array(bytes)], {type: "image/png"})
    }).then(reply => reply.json()).then(answer => answer.predictions.length, () => "blocked")"""
    photo = list(paths[0].read_bytes())
    with running(
        server.create_app(served_model.predictor(), allow_origins=[proxy.origin])
    ) as named:
        assert page.evaluate(ask, [named, photo]) == 5
    assert page.evaluate(ask, [served_address, photo]) == "blocked"
