"""Targets for what users type: the names of models, and sizes."""

from decimal import Decimal
from unittest import mock

from fuzz.edits import edited_text
from skainet.formats.hub.selection import Request
from skainet.formats.sources import locate
from skainet.runtime.counts import parse_size

_REPO = "own-er/Re.po_1"
_NAMES = {
    _REPO: Request(_REPO),
    f"hf.co/{_REPO}:latest": Request(_REPO),
    f"{_REPO}@v1.0:Q4_K_M": Request(_REPO, "Q4_K_M", revision="v1.0"),
    f"hf://{_REPO}@refs/pr/3/a/m.gguf": Request(_REPO, revision="refs/pr/3", file="a/m.gguf"),
    f"https://huggingface.co/{_REPO}/tree/main/Q8_0": Request(_REPO, "Q8_0"),
    f"https://hf.co/{_REPO}/resolve/a%2Fb/m%20x.gguf?download=true": Request(
        _REPO, revision="a/b", file="m x.gguf"
    ),
    f"https://www.huggingface.co/{_REPO}?show_file_info=m.gguf#top": Request(_REPO, file="m.gguf"),
}
_WORDS = ["/", "/..", "%2F..", "%0A", "%1b", "@", ":", ".gguf", "/blob/", "~", "a/" * 900, "?"]
_UNITS = {
    "": 1,
    "B": 1,
    "k": 10**3,
    "MB": 10**6,
    "g": 10**9,
    "KiB": 2**10,
    "Gi": 2**30,
    "T": 10**12,
}


def sources(_):
    """Nothing is downloaded: the request is all that is looked at."""

    def check(draw):
        name = original = draw.choice(list(_NAMES))
        for _ in range(draw.randrange(4)):
            name = edited_text(name, draw, _WORDS)
        if isinstance(request := locate(name, weights=True), Request):
            assert name != original or request == _NAMES[name]
            assert request.repo.count("/") == 1
            assert ".." not in f"{request.repo}/{request.revision}".split("/")

    with mock.patch("skainet.formats.sources.fetch", lambda request, **_: request):
        yield check


def sizes(_):
    def check(draw):
        number = Decimal(draw.randrange(10**4)).scaleb(-draw.randrange(4))
        unit = draw.choice(list(_UNITS))
        text = f"{number}{draw.choice(['', ' '])}{unit}"
        assert abs(parse_size(text) - number * _UNITS[unit]) <= 1, text
        size = draw.choice([float(number) * 10.0 ** draw.randrange(20), edited_text(text, draw)])
        assert parse_size(size) >= 0

    yield check
