"""A finished table as CSV, Markdown and LaTeX."""

import csv
import os
import shutil
import subprocess

import pytest
from markdown_it import MarkdownIt

from pairsight.experiments.escaping import beyond_latex, latex_text
from pairsight.experiments.formats import markdown, write_table
from pairsight.experiments.grid import Grid
from pairsight.experiments.reproduce import RowResult, TableResult

LABELS = [
    *("[CLS] only", "*ours*", "a|b", "α = 0.5", "CGE†", "SCEN‡", "=1+1", "_a_ b_c `d` ~~e~~"),
    *(r"\input{x} a\|b", "50% & $5 #1 ^ &amp; <b>", "[a](b) --set", "Łódź «ą»", "鞋"),
]


def row(label, *aucs, **more):
    return RowResult(label, [{"closed.auc": auc, "seconds": 2.0} for auc in aucs], **more)


def table_of(rows, title="Results", notes=(), figures=("auc",)):
    return TableResult("table", Grid(title=title, figures=list(figures)), rows, list(notes))


def bold_rows(table, folder):
    write_table(table, folder)
    lines = (folder / "table.tex").read_text().splitlines()
    return [line for line in lines if r"\textbf" in line]


@pytest.fixture
def pdflatex(tmp_path):
    """Compiles a document's body, and returns the log."""
    tools = shutil.which("pdflatex") and shutil.which("kpsewhich")
    if not tools or subprocess.run(["kpsewhich", "booktabs.sty"], capture_output=True).returncode:
        refuse = pytest.fail if os.environ.get("CI") else pytest.skip
        refuse("Needs pdflatex and booktabs. On Debian, install texlive-latex-recommended.")

    def compile_(body, *options):
        opening = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
        (tmp_path / "paper.tex").write_text(f"{opening}\n{body}\n\\end{{document}}\n", "ascii")
        done = subprocess.run(
            ["pdflatex", "-interaction=nonstopmode", "-no-shell-escape", *options, "paper.tex"],
            cwd=tmp_path,
            env=os.environ | {"TEXMFVAR": str(tmp_path / "fonts")},
            capture_output=True,
            timeout=120,
        )
        log = (tmp_path / "paper.log").read_text("latin-1")
        assert done.returncode == 0, log
        assert "Missing character" not in log
        return log

    return compile_


def test_each_seeds_values_follow_the_released_columns(tmp_path):
    rows = [row("A", 10.25, 20.25), row("B", 30.0, failure="No memory."), row("C")]
    for _ in range(2):  # The second time, the files must be recognised as ours.
        write_table(table_of(rows), tmp_path)
    header, *body = csv.reader((tmp_path / "table.csv").read_text().splitlines())
    assert ",".join(header) == (
        "row,seeds,closed.auc.mean,closed.auc.std,closed.auc.paper,"
        "seconds.mean,seconds.std,seconds.paper,failure,"
        "closed.auc.seed0,closed.auc.seed1,seconds.seed0,seconds.seed1"
    )
    assert [cells[8:] for cells in body] == [
        ["", "10.25", "20.25", "2.0", "2.0"],
        ["No memory.", "30.0", "", "2.0", ""],
        [""] * 5,
    ]


def test_the_best_of_our_own_means_is_bold(tmp_path):
    paper = {"published": {"closed.auc": 99.0}}
    rows = [row("A", 9.0, 40.0), row("B", 29.0, 31.0, **paper), row("C", 30.04), row("D", **paper)]
    assert bold_rows(table_of(rows), tmp_path) == [
        r"B & \textbf{30.0 $\pm$ 1.4} (paper 99.0) & 2 & 2 s \\",
        r"C & \textbf{30.0} & 1 & 2 s \\",
    ]
    assert bold_rows(table_of(rows[2:]), tmp_path) == []


def test_each_column_has_its_own_sense_of_best(tmp_path):
    figures = ["auc", "object_from_attribute", "best_hm_bias"]
    rows = [
        RowResult(label, [{f"closed.{name}": value for name in figures} | {"seconds": 2.0}])
        for label, value in (("A", 1.0), ("B", 2.0))
    ]
    assert bold_rows(table_of(rows, figures=figures), tmp_path) == [
        r"A & 1.0 & \textbf{1.0} & 1.0 & 1 & 2 s \\",
        r"B & \textbf{2.0} & 2.0 & 2.0 & 1 & 2 s \\",
    ]


def test_labels_stay_text_in_markdown_and_csv(tmp_path):
    table = table_of([row(label, 1.0) for label in LABELS], "*All* of C #", LABELS)
    tokens = MarkdownIt("js-default", {"html": True}).parse(markdown(table))
    inline = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for children in inline for child in children} == {"text"}
    title, *cells, notes = ("".join(child.content for child in children) for children in inline)
    assert (title, cells[4::4]) == ("*All* of C #", LABELS)
    assert notes.endswith(" ".join(LABELS))
    write_table(table, tmp_path)
    lines = (tmp_path / "table.csv").read_text(encoding="utf-8").splitlines()
    expected = [label.replace("=1+1", "'=1+1") for label in LABELS]
    assert [cells["row"] for cells in csv.DictReader(lines)] == expected


def test_latex_names_the_characters_that_it_cannot_print(tmp_path, capsys):
    write_table(table_of([row("鞋 α\a", 1.0)]), tmp_path)
    assert "table.tex: plain pdflatex cannot print 鞋 \\x07, so" in capsys.readouterr().err
    assert r"{[}U+978B] \ensuremath{\alpha}{[}U+0007] & " in (tmp_path / "table.tex").read_text()
    # These would compile as they are, but lose their star or turn into dashes.
    assert latex_text("*a|b --c") == r"{*}a\textbar{}b -{}-c"


def test_a_table_compiles(pdflatex, tmp_path):
    rows = [row(label, number, 2.0) for number, label in enumerate(LABELS[:6] * 2)]
    write_table(table_of(rows, "[α] 100%", ["A long note."] * 400), tmp_path)
    assert "Output written on paper.pdf" in pdflatex(r"\input{table}")
    text = (tmp_path / "table.tex").read_text()
    assert [text.count(rf"\{rule}rule") for rule in ("top", "mid", "bottom")] == [1, 1, 1]


def test_every_character_that_latex_is_given_compiles(pdflatex):
    # Beyond this, every character is given by its number.
    known = [chr(code) for code in range(0x2300) if not beyond_latex(chr(code))]
    assert set("αΩé†‡±×→≤ą") < set(known)
    texts = [*LABELS, *(f"a{character}b" for character in known)]
    pdflatex("\n\n".join(map(latex_text, texts)), "-draftmode")  # A draft makes no fonts.
