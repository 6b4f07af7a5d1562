"""`skainet inspect`."""

from __future__ import annotations

import dataclasses
from collections import Counter

import click

import skainet
from skainet_cli.options import ModelSpec, json_option, model_options_named
from skainet_cli.tables import print_table
from skainet_cli.terminal import print_json, say, size

_LONGEST_VALUE = 100


def _summary(info: skainet.ModelInfo) -> list[tuple[str, object]]:
    encodings: Counter[str] = Counter()
    for tensor in info.tensors:
        encodings[tensor.encoding] += tensor.nbytes
    providers = Counter(binding.provider for binding in info.bindings)
    facts = {
        "path": info.path,
        "format": info.format,
        "architecture": info.architecture,
        "input": "text and images, through its vision tower" if info.has_vision else None,
        "parameters": f"{info.n_parameters:,}",
        "weights": ", ".join(f"{size(n)} of {name}" for name, n in encodings.most_common()),
        "vocabulary": info.n_vocab,
        "trained context": info.trained_context,
        "ops": ", ".join(f"{count} on {name}" for name, count in providers.most_common()),
    }
    return [(name, value) for name, value in facts.items() if value]


def _cut(value: object) -> str:
    text = f"{value:g}" if isinstance(value, float) else str(value)
    return text if len(text) <= _LONGEST_VALUE else text[: _LONGEST_VALUE - 3] + "..."


def _print_report(info: skainet.ModelInfo) -> None:
    print_table(("", ""), _summary(info))
    say()
    print_table(("key", "value"), ((key, _cut(value)) for key, value in info.metadata.items()))
    say()
    rows = (
        (t.name, " x ".join(map(str, t.shape)), t.encoding, size(t.nbytes), t.provider or "-")
        for t in info.tensors
    )
    print_table(("tensor", "shape", "encoding", "size", "provider"), rows, right=[1, 3])


@click.command()
@model_options_named("backend")
@json_option
def inspect(spec: ModelSpec, as_json: bool) -> None:
    """Show a model's metadata, tensors and their providers.

    Only the header is read. A model that cannot be run is listed too, and then the reason is
    given, with exit status 1.

    \b
    Example:
      skainet inspect model.gguf
    """
    info = skainet.inspect(spec.source, **spec.options)
    if as_json:
        print_json(dataclasses.asdict(info))
    else:
        _print_report(info)
    if info.unsupported:
        raise skainet.UnsupportedModelError(info.unsupported)
