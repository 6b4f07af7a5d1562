"""Gives drafts their rows in a step, and second candidates their forks."""

from collections.abc import Iterable, Sequence

from skainet.engine.job import Job, Work
from skainet.engine.speculation.policy import Proposal
from skainet.runtime.caches.manager import CacheManager
from skainet.runtime.caches.sequences import CachedSequence
from skainet.runtime.program import Segment


def add_drafts(
    step: list[Work], proposals: Iterable[Proposal], caches: CacheManager, max_sequences: int
) -> None:
    """Widen a step by the proposals for which the caches have room."""
    for work, draft in proposals:
        job, sequence, n_rows = work.job, work.sequence, 1 + len(draft)
        assert sequence is not None
        if not work.draft:
            if caches.reserve(sequence, n_rows):
                job.n_drafted += 0 if job.forced_tokens() else len(draft)
                work.draft, work.n_results = draft, n_rows
                work.segment = _draft_segment(job, sequence, draft)
        elif len(step) < max_sequences and (fork := caches.fork(sequence, n_rows)) is not None:
            job.n_drafted += 1  # it differs from the first draft in its last token alone
            segment = _draft_segment(job, fork, draft)
            step.append(
                Work(job, segment, n_rows, is_decode=True, draft=draft, sequence=fork, is_fork=True)
            )


def drop_forks(step: Sequence[Work], caches: CacheManager) -> Iterable[tuple[CachedSequence, Work]]:
    """Free a step's forks. Return each job's sequence, and the work that it goes on from."""
    chosen: dict[Job, tuple[CachedSequence, Work]] = {}
    for work in step:
        assert work.sequence is not None
        if not work.is_fork:
            chosen[work.job] = work.sequence, work
        elif work.is_taken:
            original, _ = chosen[work.job]
            caches.drop_fork(work.sequence, original)
            chosen[work.job] = original, work
        else:
            caches.drop_fork(work.sequence)
    return chosen.values()


def _draft_segment(job: Job, sequence: CachedSequence, draft: Sequence[int]) -> Segment:
    return job.next_segment(sequence, [job.tokens[-1], *draft], 1 + len(draft), len(draft))
