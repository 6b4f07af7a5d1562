"""`skainet bench`."""

from typing import Any

import click

from skainet_cli import speed
from skainet_cli.options import POSITIVE, ModelSpec, json_option, model_options_named
from skainet_cli.tables import print_table
from skainet_cli.terminal import counted, note, print_json


def _result(test: str, sequences: int, tokens: int, rate: float) -> dict[str, Any]:
    return {"test": test, "sequences": sequences, "tokens": tokens, "tokens_per_second": rate}


@click.command()
@model_options_named("backend", "threads", "context", "cache_tokens", "quantize")
@click.option(
    "-p", "--prompt-tokens", type=POSITIVE, default=512, show_default=True, help="To prefill."
)
@click.option("-n", "--tokens", type=POSITIVE, default=64, show_default=True, help="To decode.")
@click.option(
    "-b",
    "--batch",
    type=POSITIVE,
    multiple=True,
    default=[8],
    show_default=True,
    help="Sequences that decode together. May be repeated.",
)
@click.option("-r", "--repeats", type=POSITIVE, default=3, show_default=True, help="Of each test.")
@json_option
def bench(
    spec: ModelSpec,
    prompt_tokens: int,
    tokens: int,
    batch: tuple[int, ...],
    repeats: int,
    as_json: bool,
) -> None:
    """Measure prefill, decode and batched tokens a second.

    Each figure is a median over random prompts, with no prefix reuse and no speculation.

    \b
    Example:
      skainet bench model.gguf --batch 4 --batch 16
    """
    with spec.load() as model:
        backend, threads = model.backend, model.threads
        note(f"Measuring on {backend} with {counted(threads, 'thread')}.")
        speed.warm_up(model)
        rate = speed.prefill_rate(model, prompt_tokens, repeats)
        results = [_result("prefill", 1, prompt_tokens, rate)]
        for sequences in dict.fromkeys([1, *batch]):
            rate = speed.decode_rate(model, tokens, repeats, sequences)
            test = "decode" if sequences == 1 else "batched decode"
            results.append(_result(test, sequences, tokens, rate))
    if as_json:
        print_json(
            {"model": spec.source, "backend": backend, "threads": threads, "results": results}
        )
        return
    rows = (
        (r["test"], r["sequences"], r["tokens"], f"{r['tokens_per_second']:.1f}") for r in results
    )
    print_table(("test", "sequences", "tokens each", "tokens/s in total"), rows, right=[1, 2, 3])
