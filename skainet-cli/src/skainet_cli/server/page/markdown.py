"""Renders a reply's Markdown as HTML that runs no script and loads nothing."""

import re
from typing import NamedTuple

from markdown_it import MarkdownIt
from markdown_it.token import Token

from skainet_cli.server.errors import ApiError

MAX_CHARACTERS = 250_000
_MAX_TOKENS = 100_000
_MAX_LEVELS = 40
_LINE_END = re.compile(r"\r\n?|\n")
_LINK_SCHEMES = ("http://", "https://", "mailto:")


class Rendered(NamedTuple):
    """A text's HTML in two parts, so that a growing reply need not be sent whole again."""

    settled: str
    """The HTML of the blocks that no further text can change."""
    open: str
    """The HTML of the rest."""
    rest: str
    """The source of `open`."""


def render(text: str) -> Rendered:
    """Render Markdown, or refuse a text that is too large."""
    if len(text) > MAX_CHARACTERS:
        raise _too_large(f"{MAX_CHARACTERS} characters")
    tokens = _parser.parse(text)
    _limit_tokens(tokens)
    if any(token.level + token.nesting >= _MAX_LEVELS for token in tokens):
        raise _too_large(f"{_MAX_LEVELS} nested tags")  # the parser has dropped what was deeper
    line_starts = [0, *(match.end() for match in _LINE_END.finditer(text))]
    index, line = _last_certain_block(tokens, n_whole_lines=len(line_starts) - 1)
    return Rendered(_html(tokens[:index]), _html(tokens[index:]), text[line_starts[line] :])


def _last_certain_block(tokens: list[Token], n_whole_lines: int) -> tuple[int, int]:
    """The first token and line of the last top-level block that is sure to stay one.

    That takes two whole lines: "2" may yet become an item of the list above, and a table's
    header is known only by the line below it.
    """
    starts = (
        (index, token.map[0])
        for index, token in enumerate(tokens)
        if token.level == 0 and token.map and token.map[0] + 2 <= n_whole_lines
    )
    return max(starts, default=(0, 0))


def _html(tokens: list[Token]) -> str:
    for token in tokens:
        if style := token.attrs.pop("style", None):  # a column's; the page's policy forbids styles
            token.attrs["class"] = str(style).removeprefix("text-align:")
        if token.children:
            token.children = [new for child in token.children for new in _harmless(child)]
    html: str = _parser.renderer.render(tokens, _parser.options, {})
    return html


def _harmless(token: Token) -> list[Token]:
    """Turn an image into a link to it, and make a link open apart from the page."""
    if token.type == "image":
        address = str(token.attrs["src"])
        return [
            *_harmless(Token("link_open", "a", 1, attrs={"href": address})),
            Token("text", "", 0, content=token.content or address),
            Token("link_close", "a", -1),
        ]
    if token.type == "link_open":
        token.attrs |= {"target": "_blank", "rel": "noopener noreferrer"}
    return [token]


def _limit_tokens(tokens: list[Token]) -> bool:
    """As a block rule, this matches nothing. Tables pad their rows, so a short one can be huge."""
    if len(tokens) > _MAX_TOKENS:
        raise _too_large(f"{_MAX_TOKENS} tags")
    return False


def _too_large(limit: str) -> ApiError:
    return ApiError(413, f"Markdown is rendered up to {limit}.", code="request_too_large")


class _Parser(MarkdownIt):
    def __init__(self) -> None:
        options = {"html": False, "breaks": True, "maxNesting": _MAX_LEVELS}
        super().__init__("js-default", options)
        self.disable("reference")  # a definition would vanish, and change settled blocks
        self.block.ruler.before("table", "limit", lambda state, *_: _limit_tokens(state.tokens))
        self.parse("a")  # the rules are compiled on first use, which threads must not share

    def validateLink(self, url: str) -> bool:
        return url.lower().startswith(_LINK_SCHEMES)


_parser = _Parser()
