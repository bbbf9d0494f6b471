"""A review's table, log and server, on made-up proposals."""

import io
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from reviews import Client, open_desk, serving, table_rows

from pairsight.core.errors import InputError, PairsightError
from pairsight.core.layout import Column, Layout
from pairsight.curation.proposals import Proposal, labels_of
from pairsight.curation.reviewing import ledger
from pairsight.curation.reviewing.desk import Batch, Change
from pairsight.curation.reviewing.finding import PAGE_SIZE, Query
from pairsight.curation.reviewing.table import Decision, NextTable
from pairsight.curation.reviewing.words import Fields
from pairsight.data.dataset import DataSettings, Record
from pairsight.data.sources import read_data

RED_HAT, BLUE_CAP = [["red"], ["hat"]], [["blue"], ["cap"]]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "next.csv"


@pytest.fixture
def rows(tmp_path):
    return [
        Record(str(tmp_path / "a.png"), "red", "hat"),
        Record(str(tmp_path / "b.png"), "blue", "cap"),
    ]


@pytest.fixture
def proposals(tmp_path):
    return [Proposal(str(tmp_path / f"new{n}.png"), (("red",), ("cap",)), n / 9) for n in range(3)]


@pytest.fixture
def client(out, rows, proposals):
    with serving(open_desk(out, rows, proposals)) as server:
        yield Client(server.address)


def decide(desk, changes):
    return desk.decide(Batch(changes=[Change(number=n, to=to) for n, to in changes.items()]))


def images(out):
    return [row["image"] for row in table_rows(out)]


WORDS = st.sampled_from(["red", "Red", "blue", "red blue", "red/blue", "a;b", "=1+1", "'=x", "n/a"])
WORDS |= st.text(" ab,;|/&'\"[]{}=-\n\\é", max_size=6)


@given(st.booleans(), st.lists(st.tuples(st.integers(0, 3), st.lists(WORDS, max_size=3), WORDS)))
def test_whatever_is_taken_reads_back_the_same(tmp_path_factory, several, changes):
    out = tmp_path_factory.getbasetemp() / "read back" / "next.csv"
    out.parent.mkdir(exist_ok=True)
    layout = Layout((Column("colours", several),), "kind", has_blanks=True)
    rows = [Record(f"{out.parent}/0.png", "black/white", "hat")]
    table, fields = NextTable(out, layout, rows), Fields(layout, [["black/white"], ["hat"]])
    expected = {rows[0].path: labels_of(rows[0])}
    for number, values, object_ in [(8, ["black"], "hat"), (9, ["white"], "hat"), *changes]:
        path = f"{out.parent}/{number}.png"
        try:
            labels = expected[path] = fields.read([values, [object_]])
        except InputError:
            continue
        fields.count(labels, 1)
        table.apply({path: Decision(labels)})
    out.write_bytes(table.content())
    columns = {"several": ("colours",), "object_column": "kind"} if several else {}
    data = read_data(out, DataSettings(partial=True, **columns))
    assert {record.path: labels_of(record) for record in data.records} == expected


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ([["red", "blue"], ["hat"]], "at most 1"),
        ([["red, blue"], ["hat"]], "looks like several"),
        ([["N/A"], ["hat"]], "read as a blank"),
        ([[], ["hat"]], "no attribute"),
        ([["x" * 201], ["hat"]], "over 200"),
        ([["a\x1b[2J"], ["hat"]], "not text"),
        ([["red"]], "2 fields"),
    ],
)
def test_a_label_that_train_would_refuse_is_refused_alone(client, out, labels, cause):
    answer = client.post({0: labels, 1: RED_HAT}).json()
    assert cause in answer["refused"]["0"]
    assert images(out) == ["a.png", "b.png", "new1.png"]


def test_a_new_word_is_forgotten_with_its_last_use(client, out):
    before = out.read_bytes()
    assert client.decide({0: [["teel"], ["hat"]]})["words"][0] == ["blue", "red", "teel"]
    assert client.decide({0: "open"})["words"][0] == ["blue", "red"]
    assert out.read_bytes() == before


def test_new_photos_train_unless_their_group_is_held_out(out, rows, proposals):
    rows = [replace(rows[0], split="train"), replace(rows[1], split="test", group="g")]
    desk = open_desk(out, rows, [replace(proposals[0], group="g"), proposals[1]])
    decide(desk, {0: RED_HAT, 1: RED_HAT})
    sides = [(row["split"], row["group"]) for row in table_rows(out)]
    assert sides == [("train", ""), ("test", "g"), ("test", "g"), ("train", "")]


def test_a_split_in_the_paths_that_the_run_dropped_stays_dropped(out, proposals, tmp_path):
    rows = []
    for side in ("train", "test"):
        (tmp_path / side).mkdir()
        rows.append(Record(str(tmp_path / side / "1.png"), "red", "hat"))
    assert open_desk(out, rows, proposals).train_command.endswith("NEW_RUN --new-split")


@pytest.mark.parametrize(
    ("names", "header"),
    [(("Colour", "Type"), "image,Colour,Type"), (("Farbe", "Art"), "image,attribute,object")],
)
def test_columns_keep_their_names_where_that_needs_no_option(out, rows, proposals, names, header):
    desk = open_desk(out, rows, proposals, Layout((Column(names[0]),), names[1]))
    assert out.read_text().splitlines()[0] == header
    assert desk.train_command.endswith("NEW_RUN")
    assert [record.pair for record in read_data(out).records] == [row.pair for row in rows]


def test_a_kill_at_any_point_of_a_save_loses_no_earlier_decision(out, rows, proposals):
    desk, log = open_desk(out, rows, proposals), ledger.log_of(out)
    decide(desk, {0: RED_HAT})
    table_before, log_before = out.read_bytes(), log.read_bytes()
    decide(desk, {1: BLUE_CAP})
    whole = log.read_bytes()
    for length in [*range(len(log_before), len(whole), 20), len(whole) - 1, len(whole)]:
        out.write_bytes(table_before)
        log.write_bytes(whole[:length])
        decide(open_desk(out, rows, proposals), {2: RED_HAT})
        second = ["new1.png"] * (length == len(whole))
        assert images(out)[2:] == ["new0.png", *second, "new2.png"]
        assert open_desk(out, rows, proposals).counts()["open"] == 1 - len(second)


def test_a_save_that_fails_changes_nothing(client, out, rows, proposals, monkeypatch):
    def full(path, content):
        raise PairsightError(f"{path}: cannot be written (No space left on device).")

    before = out.read_bytes(), ledger.log_of(out).read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(ledger, "write_bytes", full)
        response = client.post({0: RED_HAT})
    assert (response.status_code, "No space" in response.json()["error"]) == (500, True)
    assert (out.read_bytes(), ledger.log_of(out).read_bytes()) == before
    assert client.decide({1: RED_HAT})["counts"]["open"] == 2
    assert images(out)[2:] == ["new1.png"]


def test_a_table_that_someone_edited_is_never_overwritten(out, rows, proposals, tmp_path):
    desk = open_desk(out, rows, proposals)
    decide(desk, {0: RED_HAT})
    out.write_text(edited := out.read_text() + "mine.png,red,cap\n")
    for attempt in (lambda: decide(desk, {1: "left out"}), lambda: open_desk(out, rows, proposals)):
        with pytest.raises(InputError, match="another program has changed it"):
            attempt()
    assert out.read_text() == edited
    out.rename(tmp_path / "mine.csv")
    decide(desk, {1: "left out"})
    assert images(out) == ["a.png", "b.png", "new0.png"]


def test_the_log_of_another_run_or_a_damaged_one_is_refused(out, rows, proposals):
    decide(open_desk(out, rows, proposals), {0: RED_HAT})
    before, log = out.read_bytes(), ledger.log_of(out)
    with pytest.raises(InputError, match="a run with other rows"):
        open_desk(out, rows[:1], proposals)
    log.write_text(log.read_text().replace('"changes"', "changes"))
    with pytest.raises(InputError, match="is damaged"):
        open_desk(out, rows, proposals)
    assert out.read_bytes() == before


def test_a_batch_that_was_held_up_cannot_undo_a_later_one(client, out):
    assert client.post({0: BLUE_CAP}, sender="page", turn=2).status_code == 200
    assert client.post({0: RED_HAT}, sender="page", turn=1).status_code == 400
    assert table_rows(out)[-1]["attribute"] == "blue"


def test_pages_miss_no_photo_while_decisions_empty_them(out, rows):
    count, labels = 2 * PAGE_SIZE + 5, (("red",), ("hat",))
    proposals = [Proposal(f"/p/{n:03}.png", labels, n * 37 % count / count) for n in range(count)]
    desk, met, query = open_desk(out, rows, proposals), [], Query()
    for _ in range(3):
        page = desk.page(query)
        met += page["cards"]
        decide(desk, {card["number"]: "left out" for card in page["cards"][1:]})
        query = Query(after=page["last"])
    assert [card["certainty"] for card in met] == [n / count for n in range(count)]
    assert (page["earlier"], page["later"]) == (2, 0)
    assert desk.page(Query(before=page["first"]))["cards"] == met[::PAGE_SIZE]
    assert desk.page(Query(status="all", order="most"))["cards"][0]["name"] == met[-1]["name"]


def test_filters(out, rows):
    red, blue = (("red",), ("hat",)), (("blue",), ("hat",))
    proposals = [
        Proposal("/p/A.png", red, 0.1, blue, duplicate_set=1),
        Proposal("/p/b.png", red, 0.2, red, duplicate_set=2, unfamiliar=True),
        Proposal("/p/c.png", red, 0.3, red, duplicate_set=1),
        Proposal("/p/d.png", red, 0.4, red),
    ]
    desk = open_desk(out, rows, proposals)
    decide(desk, {2: RED_HAT, 3: BLUE_CAP})
    for query, names in [
        ({"status": "open"}, "Ab"),
        ({"status": "decided"}, "cd"),
        ({"status": "kept"}, "c"),
        ({"status": "corrected"}, "d"),
        ({"flag": "differs"}, "A"),
        ({"flag": "unfamiliar"}, "b"),
        ({"flag": "duplicate"}, "Acb"),
        ({"label": "0:blue"}, "Ad"),
        ({"label": "1:blue"}, ""),
        ({"label": "7:red"}, ""),
        ({"name": "a.P"}, "A"),
        ({"label": "0:blue", "status": "open"}, "A"),
    ]:
        cards = desk.page(Query(**{"status": "all"} | query))["cards"]
        assert "".join(card["name"][0] for card in cards) == names, query


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "http://shop.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Host": "shop.example", "Origin": "http://shop.example"}, 403),
        ({"Content-Type": "text/plain"}, 415),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),
    ],
)
def test_only_its_own_page_can_write(client, out, headers, status):
    assert client.post({0: RED_HAT}, headers).status_code == status
    assert ("new0.png" in images(out)) == (status == 200)


def test_only_listed_photos_are_served(client, proposals, rows):
    for path in (proposals[0].path, rows[0].path):
        Image.new("RGB", (1600, 800), "red").save(path)
    Path(proposals[1].path).write_text("no photo")
    photo = client.http.get(f"{client.listing}/small/0")
    assert Image.open(io.BytesIO(photo.content)).size == (400, 200)
    assert photo.headers["Cross-Origin-Resource-Policy"] == "same-origin"
    for address in ["small/1", "small/3", "small/-1", "small/a.png", "small/..%2Fa.png"]:
        assert client.http.get(f"{client.listing}/{address}").status_code == 404
    for address in ["a.png", "next.csv", "%2E%2E/server.py"]:
        assert client.http.get(address).status_code == 404
    for address in ["", "overview", f"{client.listing}/small/0"]:
        assert client.http.get(address, headers={"Host": "localhost.example"}).status_code == 403


def test_malformed_and_stale_requests_are_refused(client, out, monkeypatch):
    before, address = out.read_bytes(), f"{client.listing}/decisions"
    as_json = {"Content-Type": "application/json"}
    assert client.post({3: RED_HAT}).status_code == 400
    assert client.post({-1: RED_HAT}).status_code == 400
    assert client.post({0: "accepted"}).status_code == 400
    assert client.http.post(address, content=b"{", headers=as_json).status_code == 400
    assert client.http.get(f"{client.listing}/cards?after=x").status_code == 400
    assert client.http.get(address).status_code == 404
    monkeypatch.setattr("pairsight.curation.reviewing.server.MAX_BODY_BYTES", 10)
    assert client.post({0: RED_HAT}).status_code == 413
    client.listing = "0" * 16
    assert client.post({0: RED_HAT}).status_code == 409
    assert out.read_bytes() == before
