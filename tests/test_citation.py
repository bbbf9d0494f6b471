"""The citation file keeps up with the code and the docs."""

from pathlib import Path

import yaml

import pairsight

ROOT = Path(__file__).parents[1]


def test_the_citation_has_this_version_and_the_pages_have_its_papers():
    citation = yaml.safe_load((ROOT / "CITATION.cff").read_text(encoding="utf-8"))
    assert citation["version"] == pairsight.__version__
    for paper, name in zip(citation["references"], ("i2cd", "deca"), strict=True):
        page = " ".join((ROOT / f"docs/{name}.md").read_text(encoding="utf-8").split())
        authors = [
            f"{author['given-names']} {author['family-names']}" for author in paper["authors"]
        ]
        assert [fact for fact in (paper["title"], *authors) if fact not in page] == []
