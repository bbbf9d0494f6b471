"""Reviews of made-up proposals, and a client that speaks to one as its page does."""

import csv
import threading
from contextlib import contextmanager

import httpx

from pairsight.core.layout import Layout
from pairsight.curation.proposals import labels_of
from pairsight.curation.reviewing.desk import Desk
from pairsight.curation.reviewing.ledger import Ledger, rows_digest
from pairsight.curation.reviewing.server import ReviewServer
from pairsight.curation.reviewing.table import NextTable
from pairsight.curation.reviewing.words import Fields


def open_desk(out, rows, proposals, layout=None, is_audit=False, notes=()):
    layout = layout or Layout()
    known = [*map(labels_of, rows), *(proposal.labels for proposal in proposals)]
    words = [{word for cell in cells for word in cell} for cells in zip(*known, strict=True)]
    ledger = Ledger(out, NextTable(out, layout, rows), rows_digest(rows, len(words)))
    ledger.begin()
    return Desk(proposals, Fields(layout, words), ledger, is_audit, notes)


@contextmanager
def serving(desk, port=0):
    with ReviewServer(port) as server:
        server.desk = desk
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()


class Client:
    def __init__(self, address):
        self.http = httpx.Client(base_url=address, trust_env=False, verify=False)
        self.overview = self.http.get("overview").json()
        self.listing = self.overview["listing"]

    def page(self, **query):
        return self.http.get(f"{self.listing}/cards", params=query).raise_for_status().json()

    def post(self, changes, headers=None, **more):
        body = {"changes": [{"number": number, "to": to} for number, to in changes.items()]}
        return self.http.post(f"{self.listing}/decisions", json=body | more, headers=headers)

    def decide(self, changes):
        answer = self.post(changes).raise_for_status().json()
        assert answer["refused"] == {}
        return answer


def table_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))
