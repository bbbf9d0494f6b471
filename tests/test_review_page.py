"""The review's page in a browser."""

from contextlib import ExitStack
from dataclasses import replace

import pytest
from browsers import fits_the_screen
from playwright.sync_api import expect
from reviews import open_desk, serving, table_rows

from pairsight.core.layout import Column, Layout
from pairsight.curation.proposals import Proposal, labels_of
from pairsight.curation.reviewing.finding import PAGE_SIZE

pytest_plugins = ["browsers"]
on_a_desktop = pytest.mark.parametrize("page", ["desktop"], indirect=True)
MARKUP = "<img src=x onerror=alert(1)>"


class Review:
    """A server with its page open. `new` is what the table has beyond the run's rows."""

    def __init__(self, page, out):
        self.page, self.out, self.servers = page, out, ExitStack()
        self.cards = page.locator(".card")

    def start(self, *desk, port=0, **more):
        self.rows = len(desk[0])
        self.server = self.servers.enter_context(serving(open_desk(self.out, *desk, **more), port))

    def open(self, *desk, **more):
        self.start(*desk, **more)
        self.page.goto(self.server.address)
        expect(self.cards.first).to_be_focused()

    def touch(self, target):
        target.tap() if self.page.is_phone else target.click()

    def press(self, name, within=None):
        self.touch((within or self.page).get_by_role("button", name=name, exact=True))

    def do(self, place, name, key):
        """Acts on a card by touch on a phone, and by keyboard on a desktop."""
        if self.page.is_phone:
            self.press(name, self.cards.nth(place))
        else:
            expect(self.cards.nth(place)).to_be_focused()
            self.page.keyboard.press(key)

    def choose(self, **filters):
        if not self.page.locator("#filters").is_visible():
            self.press("Filters")
        for name, label in filters.items():
            self.page.locator(f"[name={name}]").select_option(label=label)

    def labels(self):
        expect(self.page.locator("#saving")).to_have_text("All saved")
        return [tuple(row.values())[1:] for row in table_rows(self.out)]

    def new(self):
        return self.labels()[self.rows :]


@pytest.fixture
def review(page, tmp_path):
    own = Review(page, tmp_path / "next.csv")
    with own.servers:
        yield own


@pytest.fixture
def new_photos(toy_records):
    def listing(count):
        photos = enumerate(toy_records[16 : 16 + count])
        return toy_records[:2], [Proposal(r.path, labels_of(r), n / count) for n, r in photos]

    return listing


def test_accept_correct_leave_out_and_undo(review, page, new_photos):
    review.open(*new_photos(4))
    assert review.new() == []
    review.do(0, "Accept", "a")
    review.do(1, "Correct", "c")
    if page.is_phone:
        review.touch(page.get_by_role("radio", name="bars"))
        page.get_by_label("Type a word for attribute").fill(MARKUP)
    else:
        page.keyboard.type(MARKUP)
        page.get_by_label("Type a word for object").fill("Bars")
    expect(page.locator("#editor")).to_contain_text(f"“{MARKUP}” is a new word.")
    assert fits_the_screen(page)
    review.press("Save") if page.is_phone else page.keyboard.press("Enter")
    review.do(2, "Leave out", "x")
    assert review.new() == [("blue", "day"), (MARKUP, "bars")]
    expect(review.cards).to_contain_text(["Accepted", MARKUP, "Left out", "75% sure"])
    expect(page.locator("#progress")).to_have_text("3 of 4 photos decided")
    assert review.cards.first.locator("img").evaluate("image => image.naturalWidth") == 32
    assert fits_the_screen(page)

    for _ in range(2):
        review.press("Undo") if page.is_phone else page.keyboard.press("Control+z")
    assert review.new() == [("blue", "day")]
    expect(page.locator("#said")).to_have_text("Undone: Corrected blue-day-1.png.")
    page.reload()
    expect(review.cards).to_have_count(3)
    review.choose(status="Accepted")
    expect(review.cards).to_have_count(1)
    review.press("Reopen", review.cards.first)
    assert review.new() == []


def test_many_at_once_across_pages(review, page, new_photos):
    review.open(*new_photos(PAGE_SIZE + 3))
    review.press("Select page") if page.is_phone else page.keyboard.press("Control+a")
    review.touch(review.cards.first.locator("img"))
    review.press("Accept", page.locator("#bulk")) if page.is_phone else page.keyboard.press("a")
    assert len(review.new()) == PAGE_SIZE - 1
    review.press("Next") if page.is_phone else page.keyboard.press("n")
    expect(page.locator("#place")).to_have_text("2 to 4 of 4")
    if page.is_phone:
        for place in (0, 1):
            review.touch(review.cards.nth(place).locator("img"))
    else:
        page.keyboard.press("Shift+ArrowRight")
    assert fits_the_screen(page)
    review.press("Correct", page.locator("#bulk"))
    review.touch(page.get_by_role("radio", name="blue"))
    review.press("Save")
    assert review.new()[-2:] == [("blue", "bars")] * 2
    for _ in range(2):
        review.press("Undo")
    assert review.new() == []
    expect(review.cards).to_have_count(PAGE_SIZE)


def test_an_audit_of_lists_and_blanks(review, page, toy_records):
    layout = Layout((Column("colours", True), Column("shade")), "kind", has_blanks=True)
    cells = [(("blue", "red"), ("dark",)), (("blue",), ()), (("green",), ("light",))]
    rows = [r.with_labels(own, "bars") for r, own in zip(toy_records, cells, strict=False)]
    proposals = [Proposal(r.path, labels_of(r), 0.5, labels_of(r)) for r in rows]
    proposals[2] = replace(proposals[2], labels=(("red",), ("light",), ("bars",)), certainty=0.1)
    review.open(rows, proposals, layout, is_audit=True)
    spoken = "Label: green, light, bars. Model: red, light, bars. 90% suspect. blue-bars-2.png"
    expect(review.cards.first).to_have_accessible_name(spoken)
    review.do(0, "Keep", "k")
    expect(review.cards.first).to_contain_text("Kept")
    review.choose(status="All", flag="Model disagrees")
    expect(review.cards).to_have_count(1)
    review.press("Reopen", review.cards.first)
    review.press("Use model", review.cards.first)
    assert review.labels()[2] == ("red", "light", "bars")

    review.choose(flag="Any photo", label="blue")
    expect(review.cards).to_have_count(2)
    review.press("Select page")
    review.press("Correct", page.locator("#bulk"))
    review.touch(page.get_by_role("checkbox", name="blue", exact=True))
    page.get_by_label("Type a word for colours").fill("navy; white")
    review.touch(page.get_by_role("group", name="kind").get_by_label("(blank)"))
    review.press("Save")
    assert review.labels()[:2] == [("navy; red; white", "dark", ""), ("navy; white", "", "")]


def test_a_decision_that_is_not_saved_says_so_until_it_is(review, page, new_photos):
    page.expect_errors("Failed to load resource")
    review.open(*new_photos(4))
    alert, proxy = page.locator("#unsaved"), {}
    page.route("**/decisions", lambda route: route.fulfill(**proxy))
    for place, status in enumerate([502, 200]):
        proxy.update(status=status, content_type="text/html", body="<h1>Gateway</h1>")
        review.do(place, "Accept", "a")
        expect(alert).to_contain_text(f"other than pairsight answered, with status {status}")
        expect(review.cards.nth(place)).to_contain_text("Not saved")
    page.unroute("**/decisions")
    review.servers.close()
    review.do(2, "Leave out", "x")
    expect(alert).to_contain_text("3 decisions are not saved. The server cannot be reached.")
    expect(alert).to_be_in_viewport()
    expect(page.locator("#progress")).to_have_text("0 of 4 photos decided")
    expect(page.locator("#grid")).not_to_contain_text("Accepted")
    review.press("From the top")
    expect(page.locator("#unloaded")).to_contain_text("could not be loaded")
    assert fits_the_screen(page)
    assert page.evaluate("!dispatchEvent(new Event('beforeunload', {cancelable: true}))")

    port = review.server.server_port
    review.start(*new_photos(5), port=port)
    review.press("Save again")
    expect(alert).to_contain_text("The server now has another review")
    assert len(table_rows(review.out)) == review.rows
    review.servers.close()
    review.start(*new_photos(4), port=port)
    page.get_by_role("button", name="Save again", include_hidden=True).dispatch_event("click")
    assert review.new() == [("blue", "day")] * 2
    expect(alert).to_be_hidden()
    expect(review.cards).to_contain_text(["Accepted", "Accepted", "Left out"])


@on_a_desktop
def test_a_silent_server_and_a_refused_word(review, page, new_photos):
    page.add_init_script("""
        const timeout = AbortSignal.timeout;
        AbortSignal.timeout = ms => timeout.call(AbortSignal, window.hurried ? 50 : ms);
    """)
    review.open(*new_photos(2))
    review.do(0, "Correct", "Enter")
    page.get_by_label("Type a word for attribute").fill("blue; green")
    review.press("Save")
    expect(review.cards.first).to_contain_text("Not saved")
    expect(page.locator("#unsaved")).to_contain_text("looks like several values")
    review.press("Dismiss")
    assert review.new() == []

    page.evaluate("window.hurried = true")
    held = []
    page.route("**/decisions", lambda route: held.append(route))
    review.do(1, "Accept", "a")
    expect(page.locator("#unsaved")).to_contain_text("did not answer")
    expect(review.cards.nth(1)).to_contain_text("Not saved")
    for route in held:
        route.abort()


@on_a_desktop
def test_another_sites_page_can_neither_write_nor_see_a_photo(review, page, new_photos):
    page.expect_errors("Failed to load resource", "CORS")
    review.start(*new_photos(1))
    listed = review.server.address + review.server.desk.listing
    # Under its other name the server is another site, and this answer has no policy of its own.
    page.route("**/other", lambda route: route.fulfill(content_type="text/html", body="<p>"))
    page.goto(f"http://localhost:{review.server.server_port}/other")
    shown = page.evaluate(
        """async listed => {
            const body = JSON.stringify({changes: [{number: 0, to: [["blue"], ["day"]]}]});
            const headers = {"Content-Type": "application/json"};
            for (const mode of ["no-cors", "cors"])
                await fetch(`${listed}/decisions`, {method: "POST", mode, headers, body})
                    .catch(() => {});
            const image = Object.assign(new Image(), {src: `${listed}/small/0`});
            return image.decode().then(() => true, () => false);
        }""",
        listed,
    )
    assert (shown, len(table_rows(review.out))) == (False, review.rows)


def test_dark_mode_and_help(review, page, new_photos):
    review.open(*new_photos(1))
    brightness = "+getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0]"
    assert page.evaluate(brightness) > 200
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(brightness) < 50
    review.press("Help") if page.is_phone else page.keyboard.press("?")
    expect(page.get_by_role("dialog", name="Help")).to_contain_text(f"train {review.out} --out")
    assert fits_the_screen(page)
