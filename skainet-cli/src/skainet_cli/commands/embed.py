"""`skainet embed`."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import click

import skainet
from skainet_cli.options import POSITIVE, ModelSpec, json_option, model_options_named
from skainet_cli.retrieval.corpus import Corpus, Text, corpus_options, open_corpus
from skainet_cli.retrieval.vectors import Batches, check_output, open_output, writer_for
from skainet_cli.tables import progress_bar

_GROUP_TEXTS = 1024
_GROUP_CHARACTERS = 1 << 18
"""A group is all that is in memory. It fills many steps, so that few run half empty."""


def _groups(texts: Iterable[Text]) -> Iterator[list[Text]]:
    group, n_characters = [], 0
    for text in texts:
        group.append(text)
        n_characters += len(text.content)
        if len(group) == _GROUP_TEXTS or n_characters >= _GROUP_CHARACTERS:
            yield group
            group, n_characters = [], 0
    if group:
        yield group


def _embedded(model: skainet.Model, corpus: Corpus, bar: Any, **options: Any) -> Batches:
    n_before = 0

    def report(n_done: int, _: int) -> None:
        bar.update(n_before + n_done - bar.n)

    for group in _groups(corpus.texts):
        with corpus.naming_lines(group):
            vectors = model.embed([text.content for text in group], progress=report, **options)
        n_before += len(group)
        yield vectors


@click.command()
@model_options_named("backend", "threads", "context", "quantize")
@click.argument("texts", metavar="[TEXT]...", nargs=-1)
@corpus_options
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    type=click.Path(dir_okay=False, readable=False, path_type=Path),
    help="Write a .npy, .jsonl or .json file. It appears, or is replaced, only when it is whole.",
)
@click.option("--prompt-name", metavar="NAME", help="One of the model's prompts, such as query.")
@click.option("--dimensions", type=POSITIVE, metavar="N", help="Shorten the vectors to this many.")
@click.option("--truncate", is_flag=True, help="Embed the start of a text that is too long.")
@json_option
def embed(
    spec: ModelSpec,
    texts: tuple[str, ...],
    input_path: Path | None,
    field: str | None,
    output: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Turn texts into vectors with an embedding model.

    Without TEXT or --input, each line of stdin that is not blank is a text. A corpus of any size is
    streamed, and the vectors keep its order. Each is printed as a JSON list on a line of its own,
    or with --json all as one list.

    \b
    Examples:
      skainet embed sentence-transformers/all-MiniLM-L6-v2 "A cat." "A kitten."
      skainet embed sentence-transformers/all-MiniLM-L6-v2 -i corpus.jsonl -o vectors.npy
    """
    write = writer_for(output, as_json)
    if output:
        check_output(output, input_path)
    wants_bar = bool(output) or not (texts or sys.stdout.isatty())
    with (
        open_corpus(texts, input_path, field) as corpus,
        spec.load() as model,
        open_output(output) as file,
        progress_bar(corpus.count, "text", is_wanted=wants_bar) as bar,
    ):
        write(file, _embedded(model, corpus, bar, **options))
