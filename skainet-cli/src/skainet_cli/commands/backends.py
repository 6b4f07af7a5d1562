"""`skainet backends`."""

import dataclasses

import click

import skainet
from skainet_cli.options import json_option
from skainet_cli.tables import print_table
from skainet_cli.terminal import one_line, print_json, say


@click.command()
@json_option
def backends(as_json: bool) -> None:
    """List the kernel providers, and why any cannot run.

    Each op of a model goes to the available provider of highest priority that takes it.

    \b
    Example:
      skainet backends --json
    """
    statuses = skainet.registry().statuses()
    if as_json:
        print_json([dataclasses.asdict(status) for status in statuses])
        return
    rows = (
        (status.name, status.priority, "yes" if status.available else "no", status.instruction_set)
        for status in statuses
    )
    print_table(("provider", "priority", "available", "instruction set"), rows, right=[1])
    for status in statuses:
        takes = f"takes matmuls on {' '.join(status.encodings) or 'nothing'}"
        verdict = takes if status.available else f"cannot run because {status.reason}"
        say(f"\n{one_line(f'{status.name} {verdict}')}.")
