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
_LINES_WITH_PICTURES = 16
"""Fewer, since each holds its files in memory until it is answered."""


def records(job: Job, lines: Iterable[Line]) -> Generator[str, None, None]:
    """Load the model, answer the lines, and yield their records in order."""
    with job.load() as model:
        yield from records_from(model, job, lines)


def records_from(
    model: skainet.Model, job: Job, lines: Iterable[Line]
) -> Generator[str, None, None]:
    """Answer the lines, and yield each record as soon as those before it are done."""
    with asyncio.Runner() as runner:
        loop = runner.get_loop()
        turns = asyncio.Semaphore(_LINES_WITH_PICTURES)
        tasks = (loop.create_task(job.record(model, line, turns)) for line in lines)
        started = deque(islice(tasks, _LINES_AHEAD))
        try:
            while started:
                yield loop.run_until_complete(started.popleft())
                started.extend(islice(tasks, 1))
        finally:
            for task in started:
                task.cancel()  # which also keeps asyncio from logging a failure for each line
