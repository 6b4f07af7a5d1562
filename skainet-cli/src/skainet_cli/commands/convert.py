"""`skainet convert`."""

from __future__ import annotations

from dataclasses import asdict

import click

import skainet
from skainet_cli.options import json_option, model_argument
from skainet_cli.terminal import divergence, one_line, print_json, say, size


def _print_json(report: skainet.ConversionReport) -> None:
    paths = {"path": str(report.path), "companions": list(map(str, report.companions))}
    print_json(asdict(report) | paths)


def _print_text(report: skainet.ConversionReport) -> None:
    bits = f"{report.bits_per_weight:.2f} bits a weight"
    say(f"Wrote {one_line(report.path)} ({size(report.nbytes)}), at {bits}.")
    for path in report.companions:
        say(f"Wrote {one_line(path)} ({size(path.stat().st_size)}); keep it beside the model.")
    against = f"Against its source, on {report.n_tokens} tokens that it was not calibrated on"
    if report.kl is not None and report.top_token_agreement is not None:
        say(f"{against}: {divergence(report.kl, report.top_token_agreement)}.")
    elif report.cosine is not None:
        say(f"{against}: its hidden states have a mean cosine of {report.cosine:.5f}.")


@click.command()
@model_argument
@click.argument("out", metavar="OUT.gguf")
@click.option(
    "--quantize",
    metavar="TYPE",
    help="Q4_K_M, Q8_0, IQ4_XS, BF16 or another of the usual names. Default: as the matrices are.",
)
@click.option(
    "--size",
    "budget",
    metavar="SIZE",
    help="The best files of at most this size in all, such as 1.1G.",
)
@click.option(
    "--calibration",
    metavar="FILE",
    help="A text, an imatrix file, or 'none'. Default: text that the model writes itself.",
)
@click.option("--adapter", metavar="LORA", help="Merge a PEFT LoRA, from a folder or the hub.")
@click.option("-f", "--force", is_flag=True, help="Replace an OUT.gguf that holds another model.")
@json_option
def convert(
    source: str,
    out: str,
    quantize: str | None,
    budget: str | None,
    calibration: str | None,
    adapter: str | None,
    force: bool,
    as_json: bool,
) -> None:
    """Write any model as one GGUF file.

    The file appears whole or not at all. It is then compared with its source on a short text.
    A vision tower goes beside it, into mmproj-OUT.gguf.

    \b
    Example:
      skainet convert HuggingFaceTB/SmolLM2-135M-Instruct smol.gguf --quantize Q4_K_M
      skainet convert ./my-finetune tuned.gguf --size 1.1G
      skainet convert ./base tuned.gguf --adapter ./my-lora --quantize Q4_K_M
    """
    is_off = calibration is not None and calibration.lower() in ("none", "off", "false", "no")
    skainet.convert(
        source,
        out,
        quantize=quantize,
        size=budget,
        calibration=False if is_off else calibration,
        adapter=adapter,
        overwrite=force,
        report=_print_json if as_json else _print_text,
    )
