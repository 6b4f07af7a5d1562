"""A model's chat template, rendered as transformers renders it."""

import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import TemplateSyntaxError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser

from skainet.errors import TemplateError
from skainet.text.chat.loops import break_idle_loops
from skainet.text.chat.sandbox import Budget, OverBudgetError, Sandbox, limited

MAX_TEMPLATE_LENGTH = 200_000
_SECONDS = 0.4
_SECONDS_PER_MESSAGE = 0.005  # some templates look back over all messages for each one
_SECONDS_PER_CHARACTER = 1e-6
_SIZE = 1 << 22
_SIZE_PER_CHARACTER = 16


class _Generation(Extension):
    """`{% generation %}` marks the assistant's text for training, and changes nothing."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Unlike Jinja's filter, this keeps the order of keys and does not escape HTML."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def _printable(message: object) -> str:
    """A template's words, fit for one line of a terminal."""
    return "".join(c if c.isprintable() else " " for c in str(message)[:300]).strip().rstrip(".")


def _strftime_now(pattern: str) -> str:
    if sys.platform == "win32":  # which spells "%-d", without a leading zero, as "%#d"
        pattern = "%%".join(part.replace("%-", "%#") for part in pattern.split("%%"))
    return datetime.now().strftime(pattern)


def _refuse(message: object) -> NoReturn:
    raise TemplateError(f"The model's chat template refuses these messages: {_printable(message)}.")


@contextmanager
def _blaming_the_template() -> Iterator[None]:
    try:
        yield
    except TemplateError:
        raise
    except TemplateSyntaxError as error:
        cause = f"is invalid at line {error.lineno}: {_printable(error.message)}"
        raise TemplateError(f"The model's chat template {cause}.") from None
    except Exception as error:  # a template is a program, and may fail in any way
        cause = "it recurses too deeply" if isinstance(error, RecursionError) else _printable(error)
        raise TemplateError(f"The model's chat template failed: {cause}.") from error


class Template:
    """A compiled template. Every failure, in compiling or rendering, is a `TemplateError`."""

    def __init__(self, source: str) -> None:
        if len(source) > MAX_TEMPLATE_LENGTH:
            raise TemplateError(
                f"The model's chat template is longer than {MAX_TEMPLATE_LENGTH:,} characters."
            )
        sandbox = Sandbox(
            {"tojson": _to_json},
            trim_blocks=True,
            lstrip_blocks=True,
            extensions=[loopcontrols, _Generation],
        )
        sandbox.globals["raise_exception"] = _refuse
        sandbox.globals["strftime_now"] = _strftime_now
        self.source = source
        with _blaming_the_template():
            tree = sandbox.parse(source)
            self.variables = frozenset(name.name for name in tree.find_all(nodes.Name))
            break_idle_loops(tree)
            self._compiled = sandbox.from_string(sandbox.instrumented(tree))

    def mentions(self, word: str) -> bool:
        """Whether the source has the word as a string literal."""
        return f"'{word}'" in self.source or f'"{word}"' in self.source

    def try_render(self, variables: Mapping[str, Any], size: int) -> str | None:
        """`render`, or None if the template rejects the variables. A broken limit still raises."""
        try:
            return self.render(variables, size)
        except TemplateError as error:
            if isinstance(error.__cause__, OverBudgetError | RecursionError):
                raise
            return None

    def render(self, variables: Mapping[str, Any], size: int) -> str:
        """Its limits grow with the messages, and with `size`, the characters in `variables`."""
        seconds = _SECONDS + _SECONDS_PER_MESSAGE * len(variables["messages"])
        budget = Budget(seconds + _SECONDS_PER_CHARACTER * size, _SIZE + _SIZE_PER_CHARACTER * size)
        with _blaming_the_template(), limited(budget):
            text = self._compiled.render(variables)
            text.encode()  # fails on a lone surrogate, which an escape in a string can make
        return text
