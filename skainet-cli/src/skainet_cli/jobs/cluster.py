"""Runs lines on a Ray cluster, with one model in each worker. It needs the extra `ray`."""

import json
import logging
import os
import re
import socket
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any

import click
import psutil
import ray
import ray.data

import skainet
from skainet_cli.entries.lines import Line
from skainet_cli.jobs.job import Job
from skainet_cli.jobs.local import records_from
from skainet_cli.terminal import one_line

_HOST_AND_PORT = re.compile(r"([\w.-]+):(\d{1,5})")
_CONNECT_SECONDS = 10
_LINES_PER_TASK = 64
_TASKS_PER_WORKER = 1024
"""In one dataset, which lies in the cluster's memory whole. A longer input makes several."""


class _Worker:
    def __init__(self, job: Job, n_cpus: int) -> None:
        cores = min(n_cpus, psutil.cpu_count(logical=False) or n_cpus)  # Ray counts logical ones
        threads = job.spec.options.get("threads", cores)
        self._job = replace(job, spec=job.spec.with_options(threads=threads))

    @cached_property
    def _model(self) -> skainet.Model:
        return self._job.load()

    def __call__(self, row: dict[str, Any]) -> dict[str, str]:
        """Answer some lines. A failure is returned, since Ray would wrap it in tracebacks."""
        lines = [Line(*fields) for fields in json.loads(row["lines"])]
        try:
            return {
                "records": "\n".join(records_from(self._model, self._job, lines)),
                "failure": "",
            }
        except skainet.SkainetError as error:
            return {"records": "", "failure": str(error)}


def records(job: Job, lines: Iterable[Line], address: str) -> Generator[str, None, None]:
    """Answer the lines on a cluster, and yield their records in order."""
    try:
        _connect(address)
        n_workers, n_cpus = _workers(job.spec.options.get("threads"))
        rest = iter(lines)
        while part := list(islice(rest, n_workers * _TASKS_PER_WORKER * _LINES_PER_TASK)):
            yield from _run(job, part, n_workers, n_cpus)
    except ray.exceptions.RayError as error:
        cause = one_line(str(error).strip().rpartition("\n")[2])
        raise click.ClickException(f"Ray failed ({cause}); run the job again to resume.") from None
    finally:
        ray.shutdown()


def _connect(address: str) -> None:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        if match := _HOST_AND_PORT.fullmatch(address):  # Ray would go on trying for many minutes
            socket.create_connection((match[1], int(match[2])), _CONNECT_SECONDS).close()
        ray.init(address, include_dashboard=False, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise click.ClickException(one_line(f"Cannot join Ray at {address}: {error}")) from None
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    context = ray.data.DataContext.get_current()
    context.execution_options.preserve_order = True
    context.enable_progress_bars = False


def _workers(threads: int | None) -> tuple[int, int]:
    """The number of workers and the CPUs of each: by default, all of the smallest machine's."""
    nodes: Callable[[], list[dict[str, Any]]] = ray.nodes
    machines = [int(node["Resources"].get("CPU", 0)) for node in nodes() if node["Alive"]]
    n_cpus = max(1, threads or min(filter(None, machines), default=1))
    if not (n_workers := sum(size // n_cpus for size in machines)):
        raise click.ClickException(
            f"No machine of the cluster has {n_cpus} CPUs; add one, or lower --threads."
        )
    return n_workers, n_cpus


def _run(job: Job, lines: list[Line], n_workers: int, n_cpus: int) -> Iterator[str]:
    size = min(_LINES_PER_TASK, -(-len(lines) // n_workers))
    rows = [{"lines": json.dumps(lines[i : i + size])} for i in range(0, len(lines), size)]
    answered = ray.data.from_items(rows, override_num_blocks=len(rows)).map(
        _Worker,
        fn_constructor_args=(job, n_cpus),
        # A pool of fixed size would wait for ever for CPUs that another job holds.
        compute=ray.data.ActorPoolStrategy(min_size=1, max_size=min(n_workers, len(rows))),
        num_cpus=n_cpus,
    )
    for batch in answered.iter_batches(batch_size=1, prefetch_batches=0):
        if failure := batch["failure"][0]:
            raise click.ClickException(one_line(f"On a worker: {failure}"))
        yield from batch["records"][0].split("\n")
