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
    help="F32, F16, BF16, Q8_0, Q5_1, Q5_0, Q4_1 or Q4_0. Default: as the matrices are.",
)
@click.option("-f", "--force", is_flag=True, help="Replace an OUT.gguf that holds another model.")
@json_option
def convert(source: str, out: str, quantize: str | None, force: bool, as_json: bool) -> None:
    """Write any model as one GGUF file.

    The file appears whole or not at all.

    \b
    Example:
      skainet convert HuggingFaceTB/SmolLM2-135M-Instruct smol.gguf --quantize Q8_0
    """
    path = skainet.convert(source, out, quantize=quantize, overwrite=force)
    nbytes = path.stat().st_size
    if as_json:
        print_json({"path": str(path), "nbytes": nbytes})
    else:
        say(f"Wrote {one_line(path)} ({size(nbytes)}).")
