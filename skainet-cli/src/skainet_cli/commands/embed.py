"""`skainet embed`."""

import click

from skainet_cli.inputs import read_stdin
from skainet_cli.options import ModelSpec, json_option, model_options_named
from skainet_cli.terminal import print_json


@click.command()
@model_options_named("backend", "threads", "context", "quantize")
@click.argument("texts", metavar="[TEXT]...", nargs=-1)
@click.option("--truncate", is_flag=True, help="Embed the start of a text that is too long.")
@json_option
def embed(spec: ModelSpec, texts: tuple[str, ...], truncate: bool, as_json: bool) -> None:
    """Turn texts into vectors with an embedding model.

    Without TEXT, each line of stdin that is not blank is a text. Each vector is printed as a JSON
    list on a line of its own, or with --json all as one list.

    \b
    Example:
      skainet embed sentence-transformers/all-MiniLM-L6-v2 "A cat." "A kitten."
    """
    inputs = texts or [line for line in read_stdin("a text").split("\n") if line.strip()]
    with spec.load() as model:
        vectors = model.embed(inputs, truncate=truncate)
    for rows in [vectors] if as_json else vectors:
        print_json(rows.tolist(), indent=None)
