"""`skainet convert`."""

import click

import skainet
from skainet_cli.options import json_option, model_argument
from skainet_cli.terminal import one_line, print_json, say, size


@click.command()
@model_argument
@click.argument("out", metavar="OUT.gguf")
@click.option(
    "--quantize",
    metavar="TYPE",
    help="Q4_K_M, Q8_0, IQ4_XS, BF16 or another of the usual names. Default: as the matrices are.",
)
@click.option(
    "--size", "budget", metavar="SIZE", help="The best file of at most this size, such as 1.1G."
)
@click.option(
    "--calibration",
    metavar="FILE",
    help="A text, an imatrix file, or 'none'. Default: text that the model writes itself.",
)
@click.option("-f", "--force", is_flag=True, help="Replace an OUT.gguf that holds another model.")
@json_option
def convert(
    source: str,
    out: str,
    quantize: str | None,
    budget: str | None,
    calibration: str | None,
    force: bool,
    as_json: bool,
) -> None:
    """Write any model as one GGUF file.

    The file appears whole or not at all.

    \b
    Example:
      skainet convert HuggingFaceTB/SmolLM2-135M-Instruct smol.gguf --quantize Q4_K_M
      skainet convert ./my-finetune tuned.gguf --size 1.1G
    """
    is_off = calibration is not None and calibration.lower() in ("none", "off", "false", "no")
    path = skainet.convert(
        source,
        out,
        quantize=quantize,
        size=budget,
        calibration=False if is_off else calibration,
        overwrite=force,
    )
    nbytes = path.stat().st_size
    if as_json:
        print_json({"path": str(path), "nbytes": nbytes})
    else:
        say(f"Wrote {one_line(path)} ({size(nbytes)}).")
