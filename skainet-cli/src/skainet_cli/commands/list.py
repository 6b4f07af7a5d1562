"""`skainet list`."""

from __future__ import annotations

import dataclasses
import time

import click

import skainet
from skainet_cli.options import json_option
from skainet_cli.tables import print_table
from skainet_cli.terminal import note, print_json, size


@click.command()
@json_option
def list(as_json: bool) -> None:
    """Show the models that have been downloaded.

    These are the models in the hub's cache that are whole and can be run. The hub is not asked.

    \b
    Example:
      skainet list --json
    """
    models = skainet.list_models()
    if as_json:
        print_json([dataclasses.asdict(model) | {"path": str(model.path)} for model in models])
    elif models:
        rows = (
            (each.name, _task(each), each.encoding, size(each.nbytes), _day(each.modified))
            for each in models
        )
        print_table(("Model", "Task", "Encoding", "Size", "Downloaded"), rows, right={3})
    else:
        note("No model has been downloaded; `skainet pull owner/repo` fetches one.")


def _task(model: skainet.CachedModel) -> str:
    return f"{model.task}, vision" if model.has_vision else model.task


def _day(seconds: float) -> str:
    return time.strftime("%Y-%m-%d", time.localtime(seconds))
