"""`skainet batch`."""

from __future__ import annotations

import contextlib
from collections.abc import Generator, Iterable
from pathlib import Path
from typing import Any

import click

import skainet
from skainet_cli.entries.file import EntryFile
from skainet_cli.entries.lines import Line
from skainet_cli.extras import needing_extra
from skainet_cli.jobs.fields import LAYOUT
from skainet_cli.jobs.job import Job, pinned
from skainet_cli.jobs.results import Results, open_results
from skainet_cli.options import ModelSpec, model_options, sampling_options, system_option
from skainet_cli.tables import progress_bar
from skainet_cli.terminal import counted, note, one_line


def _records(job: Job, lines: Iterable[Line], address: str | None) -> Generator[str, None, None]:
    if address is None:
        from skainet_cli.jobs import local

        return local.records(job, lines)
    with needing_extra("ray"):
        from skainet_cli.jobs import cluster

    return cluster.records(job, lines, address)


def _answer_the_rest(job: Job, prompts: EntryFile, results: Results, address: str | None) -> None:
    """Answer the lines whose records are to be redone, and then those that have none."""
    indices = [*sorted(results.to_redo), *range(results.n_records, len(prompts))]
    n_done = len(prompts) - len(indices)
    if results.n_records:
        again = f"; {len(results.to_redo)} will be tried again" if results.to_redo else ""
        note(f"{n_done} of {len(prompts)} lines were done before{again}.")
    if not indices:
        return
    wanted = set(indices)
    records = _records(job, (line for line in prompts if line.position in wanted), address)
    bar = progress_bar(len(prompts), "line", initial=n_done)
    with bar, contextlib.closing(records):
        for record, index in zip(records, indices, strict=False):
            results.add(index, record)
            bar.update()


def _report(results: Results, path: Path) -> None:
    """Count the answers and the errors. A job that has only errors has failed."""
    errors = results.errors()
    first = next(errors, None)
    n_errors = sum(1 for _ in errors) + bool(first)
    summary = f"{path} has {counted(results.n_records - n_errors, 'answer')} and "
    if not first:
        note(summary + "no errors.")
        return
    summary += f"{counted(n_errors, 'error')}, the first for line {first['line']}: {first['error']}"
    if n_errors == results.n_records:
        raise click.ClickException(one_line(summary))
    note(one_line(summary))


@click.command()
@model_options
@click.argument(
    "input_path", metavar="IN", type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
@click.argument("output_path", metavar="OUT.jsonl", type=click.Path(path_type=Path))
@click.option(
    "--chat",
    is_flag=True,
    help="Answer each prompt as a user's message, not continue it. --system implies this.",
)
@system_option
@sampling_options
@click.option("--ray", "address", metavar="ADDRESS", help="Run on this Ray cluster.")
def batch(
    spec: ModelSpec,
    input_path: Path,
    output_path: Path,
    chat: bool,
    system: str | None,
    sampling: dict[str, Any],
    address: str | None,
) -> None:
    """Answer a file of prompts, in order and resumably.

    IN is JSON Lines, a JSON array, CSV or TSV, in which each entry has a "prompt" or "messages" and
    any options of its own; a file for OpenAI's Batch API; or plain text with a prompt on each line.
    A prompt is continued as it is, with no chat template: for questions and instructions, give
    --chat. An entry's "image" or "images" name pictures, by paths that start at the folder of IN.

    A bad line gets a record with an "error", and the job goes on; it fails only if every line
    does. Run the same command again to go on after a stop, and to try the failed lines again.

    \b
    Examples:
      skainet batch model.gguf prompts.jsonl results.jsonl --max-tokens 200
      skainet batch model.gguf questions.txt results.jsonl --chat --ray auto
    """
    if not input_path.is_file():
        raise click.ClickException(
            f"{input_path} must be a regular file, so that a job can resume."
        )
    prompts, spec = EntryFile(input_path, LAYOUT), pinned(spec)
    as_chat, folder = chat or system is not None, input_path.absolute().parent
    job = Job(spec, skainet.fingerprint(spec.source), sampling, as_chat, system, folder)
    with open_results(output_path, input_path) as results:
        results.resume(job, prompts)
        _answer_the_rest(job, prompts, results, address)
        if not job.as_chat and any(map(job.continues, prompts)):
            note(
                "Prompts were continued as they are; --chat has them answered as a user's messages."
            )
        _report(results, output_path)
