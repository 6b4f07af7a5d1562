"""Runs lines on one model."""

import asyncio
from collections import deque
from collections.abc import Generator, Iterable
from itertools import islice

import skainet
from skainet_cli.entries.lines import Line
from skainet_cli.jobs.job import Job

_LINES_AHEAD = 256
"""Several batches, so that the model stays busy while a long answer holds up the output."""


def records(job: Job, lines: Iterable[Line]) -> Generator[str, None, None]:
    with job.load() as model:
        yield from records_from(model, job, lines)


def records_from(
    model: skainet.Model, job: Job, lines: Iterable[Line]
) -> Generator[str, None, None]:
    """In the order of the lines, each as soon as those before it are done."""
    with asyncio.Runner() as runner:
        loop = runner.get_loop()
        tasks = (loop.create_task(job.record(model, line)) for line in lines)
        started = deque(islice(tasks, _LINES_AHEAD))
        try:
            while started:
                yield loop.run_until_complete(started.popleft())
                started.extend(islice(tasks, 1))
        finally:
            for task in started:
                task.cancel()  # which also keeps asyncio from logging a failure for each line
