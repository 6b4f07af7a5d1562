"""`skainet batch`."""

from __future__ import annotations

import contextlib
from collections.abc import Generator, Iterable
from itertools import islice
from pathlib import Path
from typing import Any

import click

from skainet_cli.extras import needing_extra
from skainet_cli.jobs.job import Job, pinned
from skainet_cli.jobs.prompts import Line, Prompts
from skainet_cli.jobs.results import Results, open_results
from skainet_cli.options import ModelSpec, model_options, sampling_options, system_option
from skainet_cli.terminal import counted, note, one_line


def _records(job: Job, lines: Iterable[Line], address: str | None) -> Generator[str, None, None]:
    if address is None:
        from skainet_cli.jobs import local

        return local.records(job, lines)
    with needing_extra("ray"):
        from skainet_cli.jobs import cluster

    return cluster.records(job, lines, address)


def _write(records: Generator[str, None, None], results: Results, total: int) -> None:
    from tqdm import tqdm

    bar = tqdm(total=total, initial=results.n_records, unit="line", smoothing=0, disable=None)
    with bar, contextlib.closing(records):
        for record in records:
            results.append(record)
            bar.update()


def _summary(results: Results, path: Path) -> str:
    summary = f"{path} has {counted(results.n_records - results.n_errors, 'answer')}"
    if not (first := results.first_error):
        return f"{summary} and no errors."
    errors = counted(results.n_errors, "error")
    return f"{summary} and {errors}, the first for line {first['line']}: {one_line(first['error'])}"


@click.command()
@model_options
@click.argument(
    "input_path", metavar="IN.jsonl", type=click.Path(exists=True, dir_okay=False, path_type=Path)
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

    Each line is {"prompt": ...} or {"messages": ...}, with any options of its own; or the file is
    plain text with a prompt on each line. A prompt is continued as it is, with no chat template:
    for questions and instructions, give --chat.

    A bad line gets a record with an "error", and the job goes on and exits with status 0. Run the
    same command again to go on after a stop.

    \b
    Examples:
      skainet batch model.gguf prompts.jsonl results.jsonl --max-tokens 200
      skainet batch model.gguf questions.txt results.jsonl --chat --ray auto
    """
    job = Job(pinned(spec), sampling, chat or system is not None, system)
    prompts = Prompts(input_path)
    with open_results(output_path, input_path) as results:
        results.resume(map(job.stamp, prompts))
        if results.n_records:
            note(f"{results.n_records} of {len(prompts)} lines were done before.")
        if results.n_records < len(prompts):
            rest = islice(prompts, results.n_records, len(prompts))
            _write(_records(job, rest, address), results, len(prompts))
    if prompts.has_bare_prompts and not job.as_chat:
        note("Prompts were continued as they are; --chat has them answered as a user's messages.")
    note(_summary(results, output_path))
