"""Keeping users' text as text in Markdown and in LaTeX."""

import re
import unicodedata

from pylatexenc.latexencode import unicode_to_latex

# An underscore inside a word is no emphasis, and settings' names read better without a backslash.
_MARKDOWN = re.compile(r"[|<\[\\*`~&$#]|(?<![^\W_])_|_(?![^\W_])")

# Half of pylatexenc's commands need a package. Those for these characters do not.
_PLAIN_LATEX = re.compile(
    r"[ -~\xa1-\u0148\u014a-\u017e"  # Latin
    r"\u0391-\u03a1\u03a3-\u03ce\u03d1\u03d5\u03f5"  # Greek
    r"\u2010\u2012-\u2016\u2018-\u201a\u201c-\u201e\u2020-\u2022\u2026\u2030\u2032\u2033"
    r"\u2039\u203a\u2070\u2074-\u208e\u20ac\u2113\u2122"  # Marks, and raised or lowered digits
    r"\u2190-\u2199\u21d0-\u21d5\u2202\u2206-\u2209\u220f\u2211-\u2213\u2217-\u221a\u221e"
    r"\u2227-\u222b\u223c\u2248\u2260\u2261\u2264\u2265\u2282\u2283\u2295\u2297\u2299\u22c5\u22c6]"
)
_NEEDS_T1 = "«»ÐÞðþĄąĐđĘęĮįŊŋŲų\u201a\u201e\u2039\u203a"
_OWN_FORMS = {
    # At the start of a row, `\\` and `\midrule` would read these as their arguments.
    "[": "{[}",
    "*": "{*}",
    # The default font has a dash in this place.
    "|": r"\textbar{}",
    # The text forms of these come out as bitmaps in a small installation.
    "±": r"$\pm$",
    "†": r"$\dagger$",
    "‡": r"$\ddagger$",
}
_LIGATURE = re.compile(r"(?<=-)(?=-)|(?<=[!?`])(?=`)|(?<=')(?=')")


def markdown_text(text: str) -> str:
    """Return one line that Markdown shows as it is, also in a table's cell."""
    return _MARKDOWN.sub(r"\\\g<0>", " ".join(text.split()))


def _one_line(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def _latex_form(character: str) -> str | None:
    if character in _OWN_FORMS:
        return _OWN_FORMS[character]
    if not _PLAIN_LATEX.match(character):
        return None
    form = unicode_to_latex(character, unknown_char_policy="ignore", unknown_char_warning=False)
    return rf"{{\fontencoding{{T1}}\selectfont{form}}}" if character in _NEEDS_T1 else form or None


def beyond_latex(text: str) -> list[str]:
    """List the characters that `latex_text` can only give by their numbers."""
    return [c for c in dict.fromkeys(_one_line(text)) if _latex_form(c) is None]


def latex_text(text: str) -> str:
    r"""Return ASCII that pdflatex prints as the text, with no package.

    >>> print(latex_text("[CLS] 5% 鞋"))
    {[}CLS] 5\% {[}U+978B]
    """
    return "{}".join(
        "".join(_latex_form(c) or f"{{[}}U+{ord(c):04X}]" for c in part)
        for part in _LIGATURE.split(_one_line(text))
    )
