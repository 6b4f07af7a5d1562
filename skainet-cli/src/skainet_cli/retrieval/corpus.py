"""The texts of a command: its arguments, the lines of stdin, or the entries of a file."""

import contextlib
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import click

import skainet
from skainet_cli.entries.file import EntryFile
from skainet_cli.entries.layout import Layout
from skainet_cli.entries.lines import Line
from skainet_cli.inputs import is_typed, piped_lines
from skainet_cli.options import Command
from skainet_cli.terminal import note, one_line

_STDIN = Path("-")
_DEFAULT_FIELD = "text"


class Text(NamedTuple):
    """A text to embed or rerank."""

    content: str
    line: int | None = None
    """Where it starts in its file, from 1."""


@dataclass(frozen=True)
class Corpus:
    """A command's texts, and the name of their source for messages."""

    texts: Iterable[Text]
    """They may be read only once."""
    count: int | None
    """None if it is known only at the end."""
    name: str = "the input"

    @contextlib.contextmanager
    def naming_lines(self, texts: list[Text]) -> Iterator[None]:
        """Report a text that is too long or empty by its line, not by its place among these."""
        try:
            yield
        except skainet.ArgumentError as error:
            if error.index is None:
                raise
            line = texts[error.index].line
            place = f"line {line} of {self.name}" if line else repr(texts[error.index].content[:30])
            fault = (
                f"comes to {error.n_tokens} tokens, but the context is {error.context} tokens; "
                "split it, or give --truncate to use its start alone"
                if isinstance(error, skainet.ContextLengthError)
                else "is empty, and this model has no vector for that"
            )
            raise click.ClickException(one_line(f"The text at {place} {fault}.")) from None


def corpus_options(command: Command) -> Command:
    """Add --input and --field; the command takes them as `input_path` and `field`."""
    input_option = click.option(
        "-i",
        "--input",
        "input_path",
        metavar="FILE",
        type=click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path),
        help="Read the texts from JSON Lines, a JSON array, CSV, TSV or lines of text; - is stdin.",
    )
    field_option = click.option(
        "--field", metavar="NAME", help=f"The texts' field or column. Default: {_DEFAULT_FIELD}."
    )
    return input_option(field_option(command))


@contextlib.contextmanager
def open_corpus(words: tuple[str, ...], path: Path | None, field: str | None) -> Iterator[Corpus]:
    """The texts from wherever the command line has them. There is at least one."""
    if words and (path or field):
        raise click.UsageError("Give the texts either as arguments, or with --input and --field.")
    if words:
        yield _arguments(words)
    elif path or field:
        path = path or _STDIN
        with _as_regular_file(path) as regular:
            yield _entries(regular, "the input" if path == _STDIN else str(path), field)
    else:
        yield _piped_lines()


def _arguments(words: tuple[str, ...]) -> Corpus:
    with contextlib.suppress(OSError, ValueError):  # most texts are not even a valid path
        if Path(words[0]).is_file():
            note(f"{one_line(words[0])} is taken as a text; to read the file, give it as --input.")
    return Corpus(map(Text, words), len(words))


def _piped_lines() -> Corpus:
    lines = enumerate(() if is_typed() else piped_lines(), 1)
    texts = (Text(line, number) for number, line in lines if line.strip())
    if not (first := next(texts, None)):
        raise click.ClickException(
            "The input is empty; give texts as arguments, on stdin or with --input."
        )
    if first.content.startswith('{"'):
        note("Each line is taken as a text; to read JSON Lines, give --input - or --field.")
    return Corpus(chain([first], texts), None)


@contextlib.contextmanager
def _as_regular_file(path: Path) -> Iterator[Path]:
    """The path, or a copy of a pipe, as finding the form of a file takes more than one pass."""
    if path != _STDIN and path.is_file():
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, path.name)
        with copy.open("wb") as target:
            if path != _STDIN or sys.stdin:
                with click.open_file(str(path), "rb") as source:
                    shutil.copyfileobj(source, target)
        yield copy


def _entries(path: Path, name: str, field: str | None) -> Corpus:
    wanted = field or _DEFAULT_FIELD
    layout = Layout(
        required=(wanted,),
        known_name=lambda key: wanted if key.strip().casefold() == wanted.casefold() else None,
        row_fields=dict,
        hint="name the texts' column with --field, or name the file .txt to make each line a text",
    )
    entries = EntryFile(path, layout, name)
    if not len(entries):
        raise click.ClickException(one_line(f"There is no text in {name}."))
    if field and not next(iter(entries)).is_json:
        raise click.ClickException(one_line(f'There is no field or column "{field}" in {name}.'))
    must_be_json = path.suffix.lower() in (".jsonl", ".ndjson")  # or quotes would pass for text
    lines = (line._replace(is_json=True) for line in entries) if must_be_json else entries
    return Corpus((_text_of(line, layout, name) for line in lines), len(entries), name)


def _text_of(line: Line, layout: Layout, name: str) -> Text:
    try:
        fields = line.fields()
        spellings = filter(layout.known_name, fields)
        key = line.text_field if line.text_field in fields else next(spellings, line.text_field)
        if not isinstance(content := fields.get(key), str):
            raise skainet.ArgumentError(
                f'It has no string named "{key}"; choose the texts\' field with --field.'
            )
    except skainet.ArgumentError as error:
        raise click.ClickException(one_line(f"Line {line.number} of {name}: {error}")) from None
    return Text(content, line.number)
