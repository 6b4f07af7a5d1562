"""The Markdown that the server renders for the chat page."""

import random

import pytest

from skainet_cli.server.errors import ApiError
from skainet_cli.server.page import markdown

APART = 'target="_blank" rel="noopener noreferrer"'


def html_of(text):
    rendered = markdown.render(text)
    return rendered.settled + rendered.open


@pytest.mark.parametrize(
    ("text", "html"),
    [
        ("<script>a</script>", "&lt;script&gt;a&lt;/script&gt;"),
        ("[a](https://a.example)", f'<a href="https://a.example" {APART}>a</a>'),
        ("![<b>](http://a.example/b)", f'<a href="http://a.example/b" {APART}>&lt;b&gt;</a>'),
        ("![](http://a.example)", f'<a href="http://a.example" {APART}>http://a.example</a>'),
        ("one\ntwo", "one<br>\ntwo"),
    ],
)
def test_html_stays_text_and_an_image_becomes_a_link(text, html):
    assert html_of(text) == f"<p>{html}</p>\n"


@pytest.mark.parametrize(
    "address", ["JavaScript:a", "data:image/png;base64,AA", "file:///a", "//a.example", "/status"]
)
def test_only_web_and_mail_addresses_are_links(address):
    text = f"[a]({address}) ![a]({address})"
    assert html_of(text) == f"<p>{text}</p>\n"


def test_a_text_renders_the_same_in_pieces_as_whole():
    lines = [
        *("", "", "text 😀", "# head", "#tag", "- a", "  - b", "1. c", "22. d", "> q", "    code"),
        *("```", "~~~py", "---", "===", "| a | b |", "|---|--:|", "[x]: http://a.example", "[x]"),
    ]
    rng = random.Random(0)
    for _ in range(150):
        text = rng.choice(["\n", "\r\n"]).join(rng.choices(lines, k=12))
        settled, rest, position = "", "", 0
        while position < len(text):
            piece = text[position : position + rng.randint(1, 9)]
            html, last, rest = markdown.render(rest + piece)
            settled, position = settled + html, position + len(piece)
        assert settled + last == html_of(text), text


@pytest.mark.parametrize(
    "text",
    [
        "a" * (markdown.MAX_CHARACTERS + 1),
        "|a" * 200 + "\n" + "|-" * 200 + "\n" + "b\n" * 200,
        "> " * 50 + "a",
    ],
    ids=["long", "padded table", "deep"],
)
def test_too_much_is_refused(text):
    with pytest.raises(ApiError, match="Markdown is rendered up to"):
        markdown.render(text)


def test_the_path_renders_without_a_line_in_the_log(fleet):
    response = fleet.http.post("/markdown", json={"text": "# a\nb\nc\n"})
    assert response.json() == {
        "settled": "<h1>a</h1>\n",
        "open": "<p>b<br>\nc</p>\n",
        "rest": "b\nc\n",
    }
    assert fleet.http.post("/markdown", json={"text": 1}).status_code == 400
    fleet.wait_for_log("POST /markdown 400")
    assert "POST /markdown 200" not in fleet.log
