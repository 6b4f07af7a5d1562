"""`skainet plan`."""

from __future__ import annotations

import click

import skainet
from skainet_cli.options import ModelSpec, as_flags, json_option, model_options
from skainet_cli.tables import print_table
from skainet_cli.terminal import print_json, say, size

_WORTH_A_ROW = 10_000


def _print_parts(found: skainet.MemoryPlan) -> None:
    parts = {
        "weights, mapped": found.mapped_weight_bytes,
        "weights, copied": found.copied_weight_bytes,
        f"caches for {found.cache_tokens} tokens": found.cache_bytes,
        "forward slab": found.slab_bytes,
        "draft model": found.draft_bytes,
        "vision tower, once used": found.tower_bytes,
        "process overhead": found.overhead_bytes,
    }
    rows = [(name, size(nbytes)) for name, nbytes in parts.items() if nbytes >= _WORTH_A_ROW]
    rows += [("total", size(found.total_bytes)), ("budget", size(found.budget_bytes))]
    title = f"context {found.context}, {found.max_sequences} at once"
    print_table((title, "memory"), rows, right=[1])


def _print_verdict(found: skainet.MemoryPlan) -> None:
    spare = found.budget_bytes - found.total_bytes
    if spare >= 0:
        say(f"\nIt fits, with {size(spare)} to spare.")
    elif found.fits:
        say(f"\nIt fits for text. Pictures need {size(-spare)} more, or a smaller --context.")
    else:
        say(f"\nIt does not fit, by {size(found.text_bytes - found.budget_bytes)}.")
    for suggestion in found.suggestions:
        flags = " ".join(as_flags(suggestion.options))
        say(f"  - {suggestion}" + (f": {flags}" if flags else ""))
    if found.convert_size:
        say(f"  - a smaller file fits: skainet convert MODEL OUT.gguf --size {found.convert_size}")
    elif not found.fits and not any(suggestion.fits for suggestion in found.suggestions):
        say(f"  - a smaller model or file: the weights are {size(found.weight_bytes)}")
    if found.can_load and not found.fits:
        say("It would load with a warning, and read its weights from disk as they are used.")
    if found.fits and not found.committed:
        say("Without --context, caches take their memory as they fill; this is the most.")
    if (for_sequences := found.on_use_bytes - found.picture_bytes) > 0:
        say(f"Of the caches, {size(for_sequences)} is taken only as more sequences need it.")


@click.command()
@model_options
@click.option(
    "--budget",
    metavar="SIZE",
    help="Such as 1.3G, 800M or 2GiB. Default: what is available, counting the cgroup's limit.",
)
@json_option
def plan(spec: ModelSpec, budget: str | None, as_json: bool) -> None:
    """Say whether a model fits in memory, from its header.

    The exit status is 1 if it does not fit, and the report then says what would make it smaller.

    \b
    Example:
      skainet plan model.gguf --context 2048 --budget 1.3G
    """
    found = skainet.plan(spec.source, budget=budget, **spec.options)
    if as_json:
        print_json(found.to_dict())
    else:
        _print_parts(found)
        _print_verdict(found)
    if not found.fits:
        raise click.exceptions.Exit(1)
