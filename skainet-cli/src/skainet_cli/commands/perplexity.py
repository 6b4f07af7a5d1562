"""`skainet perplexity`."""

import sys
from typing import BinaryIO

import click

from skainet_cli.inputs import read_text
from skainet_cli.options import ModelSpec, json_option, model_options_named
from skainet_cli.terminal import print_json, say


@click.command()
@model_options_named("backend", "threads", "context", "quantize")
@click.argument("text_file", type=click.File("rb"))
@json_option
def perplexity(spec: ModelSpec, text_file: BinaryIO, as_json: bool) -> None:
    """Measure how well a model predicts a text.

    Lower is better. TEXT_FILE is UTF-8, or "-" for stdin. Every token but the first is predicted
    once, white space included, in separate windows of --context tokens: by default 2048, or the
    model's context.

    \b
    Example:
      skainet perplexity model.gguf article.txt --quantize Q4_0
    """
    text = read_text(text_file, getattr(text_file, "name", "The input"))
    if not text:
        raise click.ClickException("The text is empty; give a file with some.")
    with spec.load() as model:
        window = spec.options.get("context")
        found = model.perplexity(text, window=window, progress=sys.stderr.isatty())
    if as_json:
        print_json(
            {"perplexity": found.perplexity, "tokens": found.n_tokens, "logprob": found.logprob}
        )
    else:
        say(f"Perplexity {found.perplexity:.4f} over {found.n_tokens} tokens.")
