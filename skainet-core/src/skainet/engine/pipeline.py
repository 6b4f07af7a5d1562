"""Runs a long list of texts in batches, and makes each batch's jobs while the one before runs."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized

from skainet.engine.job import Job
from skainet.engine.stepper import Stepper

_FIRST_BATCH, _LARGEST_BATCH = 1 << 12, 1 << 17
"""In characters. The first is small so that the steps start soon; two are in memory at most."""
_JOB_CHARACTERS = 32
"""What a text counts for beyond its length, so that a batch of empty ones is bounded too."""
_BRIEF_TOKENS = 64
"""Up to this many run on the caller's thread, where Ctrl-C must wait for the step."""


def run_pipelined(
    stepper: Stepper,
    texts: Sequence[object],
    make_jobs: Callable[[range], Iterable[Job]],
    progress: Callable[[int, int], object] | None,
) -> None:
    """Run a job for each text, as one call. A failure or an interrupt cancels the rest."""
    pending: deque[Job] = deque()
    n_done = 0

    def wait_until_left(n_left: int) -> None:
        nonlocal n_done
        while len(pending) > n_left:
            pending[0].wait()
            pending.popleft()
            n_done += 1
            if progress:
                progress(n_done, len(texts))

    try:
        for batch in batches(texts):
            # The longest go first, so that short ones are left to fill the steps.
            jobs = sorted(make_jobs(batch), key=lambda job: -len(job.tokens))
            jobs[0].call = pending[0].call if pending else 0
            pending.extend(jobs)
            if len(jobs) == len(texts) and sum(len(job.tokens) for job in jobs) <= _BRIEF_TOKENS:
                stepper.run_here(jobs)
            else:
                stepper.submit(jobs)
            wait_until_left(len(jobs))
        wait_until_left(0)
    except BaseException:
        stepper.cancel(pending)
        raise


def batches(texts: Sequence[object]) -> Iterator[range]:
    """The indices of each batch. Each may be twice as large as the one before."""
    start, size, limit = 0, 0, _FIRST_BATCH
    for end, text in enumerate(texts, 1):
        size += _JOB_CHARACTERS + (len(text) if isinstance(text, Sized) else 0)
        if size >= limit or end == len(texts):
            yield range(start, end)
            start, size, limit = end, 0, min(2 * limit, _LARGEST_BATCH)
