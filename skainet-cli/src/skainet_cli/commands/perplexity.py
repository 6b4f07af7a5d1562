"""`skainet perplexity`."""

from __future__ import annotations

import sys
from typing import Any, BinaryIO

import click

import skainet
from skainet_cli.inputs import read_text
from skainet_cli.options import ModelSpec, json_option, model_options_named
from skainet_cli.terminal import divergence, one_line, print_json, say


@click.command()
@model_options_named("backend", "threads", "context", "quantize")
@click.argument("text_file", type=click.File("rb"))
@click.option(
    "--against",
    metavar="MODEL",
    help="Also give the KL divergence from this model, and how often their top tokens agree.",
)
@json_option
def perplexity(spec: ModelSpec, text_file: BinaryIO, against: str | None, as_json: bool) -> None:
    """Measure how well a model predicts a text.

    Lower is better. TEXT_FILE is UTF-8, or "-" for stdin. Every token but the first is predicted
    once, white space included, in separate windows of --context tokens: by default 2048, or the
    model's context.

    \b
    Example:
      skainet perplexity model.gguf article.txt --quantize Q4_0
      skainet perplexity model-Q4_K_M.gguf article.txt --against ./model
    """
    text = read_text(text_file, getattr(text_file, "name", "The input"))
    if not text:
        raise click.ClickException("The text is empty; give a file with some.")
    progress = sys.stderr.isatty()
    both = None
    if against is None:
        with spec.load() as model:
            found = model.perplexity(text, window=spec.options.get("context"), progress=progress)
    else:
        both = skainet.compare(spec.source, against, text, progress=progress, **spec.options)
        found = both.model
    if as_json:
        print_json(_fields(found) | (_comparison_fields(both) if both else {}))
        return
    say(f"Perplexity {found.perplexity:.4f} over {found.n_tokens} tokens.")
    if both:
        say(
            f"Against {one_line(against)}, whose perplexity is {both.reference.perplexity:.4f}: "
            f"{divergence(both.kl, both.top_token_agreement)}."
        )


def _comparison_fields(both: skainet.Comparison) -> dict[str, Any]:
    measures = {"kl": both.kl, "top_token_agreement": both.top_token_agreement}
    return measures | {"against": _fields(both.reference)}


def _fields(found: skainet.Perplexity) -> dict[str, Any]:
    return {"perplexity": found.perplexity, "tokens": found.n_tokens, "logprob": found.logprob}
