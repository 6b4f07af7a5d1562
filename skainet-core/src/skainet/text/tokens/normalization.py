"""Unicode normalization whose time stays near linear in the text."""

import unicodedata
from itertools import groupby

import regex

from skainet.formats.vocabulary.pretokenizers import Form

_MANY_MARKS = regex.compile(r"\p{M}{64,}")


def normalized(form: Form, text: str) -> str:
    """Normalize the text. Long runs of marks are sorted first: Python's sort is quadratic."""
    return unicodedata.normalize(form, _MANY_MARKS.sub(_in_canonical_order, text))


def _in_canonical_order(marks: regex.Match[str]) -> str:
    decomposed = "".join(unicodedata.normalize("NFD", mark) for mark in marks[0])
    runs = groupby(decomposed, key=lambda mark: unicodedata.combining(mark) > 0)
    return "".join(mark for _, run in runs for mark in sorted(run, key=unicodedata.combining))
