"""`skainet decode`."""

import json
import subprocess
import sys
from collections.abc import Callable, Sequence

import click

import skainet
from skainet_cli.decode_figures import PROMPT, Figures, measure
from skainet_cli.options import POSITIVE, ModelSpec, as_flags, json_option, model_options_named
from skainet_cli.tables import print_table
from skainet_cli.terminal import counted, note, one_line, print_json, say

_DEFAULT_CONTEXT = 2048


def _megabytes(key: str) -> Callable[[Figures], str]:
    return lambda figures: f"{figures[key] / 1e6:.1f} MB"


def _rate(key: str) -> Callable[[Figures], str]:
    return lambda figures: f"{figures[key] / 1e9:.2f} GB/s"


_ROWS: dict[str, Callable[[Figures], str]] = {
    "peak RSS during load": _megabytes("peak_rss_during_load_bytes"),
    "RSS at step {warm_step}": _megabytes("rss_at_warm_step_bytes"),
    "RSS at the last step, {tokens}": _megabytes("rss_at_last_step_bytes"),
    "plan": _megabytes("plan_total_bytes"),
    "plan against actual": lambda f: f"{f['plan_over_actual'] - 1:+.1%}",
    "allocations per step": lambda f: f"{f['allocations_per_step']:.4g}",
    "adapters per step": lambda f: f"{f['adapters_per_step']:.4g}",
    "kernel for one-row Q4_K": lambda f: f["one_row_q4_k_kernel"] or "none in this model",
    "time to load": lambda f: f"{f['load_seconds']:.2f} s",
    "time to first token": lambda f: f"{f['time_to_first_token_seconds'] * 1e3:.0f} ms",
    "tokens a second": lambda f: f"{f['tokens_per_second']:.1f}",
    "effective bandwidth": _rate("effective_bytes_per_second"),
    "plain read bandwidth": _rate("plain_read_bytes_per_second"),
}


def _print_report(columns: Sequence[Figures]) -> None:
    rows = [(name.format(**columns[0]), *map(cell, columns)) for name, cell in _ROWS.items()]
    setting = f"context {columns[0]['context']}, {counted(columns[0]['threads'], 'thread')}"
    print_table((setting, *(column["backend"] for column in columns)), rows, right=[1, 2])
    say()
    slowest = [
        (op["op"], f"{op['ms_per_step']:.3f}", f"{op['share']:.1%}")
        for op in columns[-1]["slowest_ops"]
    ]
    print_table(("ops that took the most time", "ms a step", "share"), slowest, right=[1, 2])
    if tuning := columns[-1]["tuning"]:
        say()
        chosen = [(name.replace("_", " "), str(value)) for name, value in tuning.items()]
        print_table(("tuned while it ran", "choice"), chosen, right=[1])


def _measure_apart(spec: ModelSpec, tokens: int) -> Figures:
    """Measure in a new process, so that the two runs' memory figures are independent."""
    note(f"Running on {spec.options['backend']} first; a slow backend can take seconds a token.")
    arguments = [*as_flags(spec.options), f"--tokens={tokens}", "--json", "--", spec.source]
    command = [sys.executable, "-m", "skainet_cli", "decode", *arguments]
    child = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if child.returncode:
        raise click.exceptions.Exit(child.returncode)  # it has said why
    figures: Figures = json.loads(child.stdout)
    return figures


def _check_trace_path(_: click.Context, __: click.Parameter, name: str | None) -> str | None:
    """Refuse before the run what `Trace.save` would refuse after it."""
    if not name:
        return None
    try:
        skainet.Trace.check_path(name)
    except skainet.ArgumentError as error:
        raise click.BadParameter(one_line(error)) from None
    return name


@click.command()
@model_options_named("backend", "threads", "context", "cache_tokens", "quantize")
@click.option(
    "-n", "--tokens", type=POSITIVE, default=200, show_default=True, help="Decode steps to run."
)
@click.option(
    "--trace",
    "trace_path",
    type=click.Path(dir_okay=False, writable=True),
    callback=_check_trace_path,
    help="Write a trace here, to open at ui.perfetto.dev.",
)
@click.option("--compare", metavar="BACKEND", help="Add a column for the same run on this backend.")
@json_option
def decode(
    spec: ModelSpec, tokens: int, trace_path: str | None, compare: str | None, as_json: bool
) -> None:
    """Show the memory and speed of decoding, from a trace.

    It prefills a fixed prompt and decodes greedily, with no speculation. Memory is committed at
    load, by default for a context of 2048, or a multiple of it if the tokens need more.

    \b
    Example:
      skainet decode model.gguf --tokens 1000 --context 2048 --trace trace.json
    """
    if not {"context", "cache_tokens"} & spec.options.keys():
        most = len(PROMPT) + tokens  # a token has at least one character
        spec = spec.with_options(cache_tokens=(most // _DEFAULT_CONTEXT + 1) * _DEFAULT_CONTEXT)
    before = [_measure_apart(spec.with_options(backend=compare), tokens)] if compare else []
    figures = measure(spec, tokens, trace_path)
    if as_json:
        print_json(figures | {"compare": before[0]} if before else figures)
    else:
        _print_report([*before, figures])
