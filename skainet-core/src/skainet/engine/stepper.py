"""Runs a model's steps. One thread at a time touches its program and caches."""

import contextlib
import itertools
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence

from skainet.engine.job import Job, Scheduler, Work
from skainet.engine.picture_queue import PictureQueue
from skainet.errors import ClosedError, SkainetError, closed_error
from skainet.formats.watch import Watch
from skainet.runtime.program import Program

_STEPPERS: "weakref.WeakSet[Stepper]" = weakref.WeakSet()


class Stepper:
    """Runs submitted jobs as one batch. Its thread exists only while there is work."""

    def __init__(
        self, programs: Sequence[Program], new_scheduler: Callable[[], Scheduler], watch: Watch
    ) -> None:
        """Run the first of `programs`, and close them all. `watch` has the files they map."""
        self.watch = watch
        self._program, self._programs = programs[0], programs
        self._new_scheduler = new_scheduler
        self._is_closed = False
        self._call_numbers = itertools.count(1)
        self._reset()
        _STEPPERS.add(self)

    def _reset(self) -> None:
        self._scheduler: Scheduler | None = None  # made on use, and anew after a fault
        self._pictures = PictureQueue()
        self._lock = threading.RLock()  # a finalizer may cancel a job wherever garbage is collected
        self._thread: threading.Thread | None = None
        self._is_working = False
        self._caller_turn = threading.Lock()
        """Held by a caller that runs its own steps."""
        self._caller: int | None = None
        self._jobs: weakref.WeakSet[Job] = weakref.WeakSet()
        self._arrivals: list[Sequence[Job]] = []
        self._set_aside: weakref.WeakSet[Job] = weakref.WeakSet()
        self._running: Sequence[Work] = ()
        self._should_clear_cache = False
        self._program.clear_cancellation()

    def submit(self, jobs: Sequence[Job]) -> None:
        """Queue jobs as one call."""
        with self._lock:
            if self._is_closed:
                raise closed_error()
            if not jobs:
                return
            call = jobs[0].call or next(self._call_numbers)  # a job that resumes has one
            for job in jobs:
                job.call = call
            self._jobs.update(jobs)
            self._arrivals.append(jobs)
            if not self._is_working:
                self._thread = threading.Thread(target=self._work, name="skainet", daemon=True)
                self._thread.start()
                self._is_working = True

    def run(
        self, jobs: Sequence[Job], progress: Callable[[int, int], object] | None = None
    ) -> None:
        """Submit jobs and wait for them all. A failure or an interrupt cancels the rest."""
        with self._submitted(jobs):
            for n_done, job in enumerate(jobs, 1):
                job.wait()
                if progress:
                    progress(n_done, len(jobs))

    def run_here(self, jobs: Sequence[Job]) -> None:
        """Run brief jobs to their end on the calling thread, or submit them if the model is busy.

        Starting the stepper's thread and hearing back from it would slow a short query by a third.
        """
        if not self._caller_turn.locked():
            with self._caller_turn:
                with self._lock:
                    is_free = not (self._is_working or self._is_closed or self._should_clear_cache)
                    self._jobs.update(jobs)
                if is_free:
                    self._step_as_caller(jobs)
                    return
        self.submit(jobs)

    def _step_as_caller(self, jobs: Sequence[Job]) -> None:
        try:
            self._caller = threading.get_ident()
            scheduler, self._scheduler = self._scheduler or self._new_scheduler(), None
            scheduler.add(jobs)
            with self.watch.reading() as check_files:
                while not scheduler.is_idle:
                    check_files()
                    self._step(scheduler)
                    scheduler.sweep()
            self._scheduler = scheduler  # after a fault or Ctrl-C, a new one is made
        finally:
            self._caller = None
            self._end_step()

    def _wait_for_caller(self) -> None:
        with self._caller_turn:
            pass

    async def run_async(self, job: Job) -> None:
        with self._submitted([job]):
            await job.changed.wait_async(lambda: job.is_done)
            job.wait()

    @contextlib.contextmanager
    def _submitted(self, jobs: Sequence[Job]) -> Iterator[None]:
        try:
            self.submit(jobs)
            yield
        except BaseException:
            self.cancel(jobs)
            raise

    def resume(self, job: Job) -> None:
        """Take up a job again if it was set aside for its reader to catch up."""
        with self._lock:
            if job in self._set_aside and not self._is_closed:
                self._set_aside.remove(job)
                self.submit([job])

    def cancel(self, jobs: Iterable[Job], error: BaseException | None = None) -> None:
        """End jobs at once. A step is broken off only if that spoils it for nobody else."""
        for job in jobs:
            job.end(error)
        with self._lock:
            self._cancel_step_if_unwanted()
            self._pictures.cancel_if_unwanted()

    def _cancel_step_if_unwanted(self) -> None:
        if self._running and all(work.job.is_done for work in self._running):
            self._program.cancel()

    def tuning(self, rows: int) -> dict[str, int | str]:
        """See `Program.tuning`."""
        return self._program.tuning(rows)

    def clear_cache(self) -> None:
        """Empty the prefix cache before any job that is submitted from now on starts."""
        self._should_clear_cache = True

    def close(self) -> None:
        """End every job, wait for the thread, and let go of the program and the caches."""
        with self._lock:
            self._is_closed = True
            jobs, thread = list(self._jobs), self._thread
        self.cancel(jobs, closed_error())
        if thread is threading.current_thread() or self._caller == threading.get_ident():
            return  # a finalizer or a signal handler, within a step; the collector will do the rest
        self._wait_for_caller()
        if thread and thread.is_alive():
            thread.join()
        _STEPPERS.discard(self)
        for program in self._programs:
            program.close()
        del self._program, self._programs, self._scheduler, self._new_scheduler
        self._pictures = PictureQueue()

    def _work(self) -> None:
        with self._lock:
            if not self._is_working or self._thread is not threading.current_thread():
                return  # Ctrl-C hit the caller that started it
        self._wait_for_caller()
        try:
            scheduler = self._scheduler = self._scheduler or self._new_scheduler()
            with self.watch.reading() as check_files:
                while self._take_arrivals(scheduler):
                    check_files()
                    self._step(scheduler)
        except BaseException as error:  # whatever the fault, nobody may wait for ever
            self._fail(error)

    def _fail(self, error: BaseException) -> None:
        """End every job with `error`. The next call gets a new thread and empty caches."""
        with self._lock:
            if self._thread is threading.current_thread():  # else it had handed over already
                self._scheduler, self._arrivals, self._running = None, [], ()
                self._pictures = PictureQueue()
                self._program.clear_cancellation()
                self._is_working = False
                self.cancel(list(self._jobs), error)

    def _take_arrivals(self, scheduler: Scheduler) -> bool:
        """Pass new jobs to the scheduler. Return whether there is anything left to do."""
        backlogged = scheduler.sweep()
        self._pictures.sweep()
        with self._lock:
            arrivals, self._arrivals = self._arrivals, []
            for job in backlogged:
                if job.is_backlogged:
                    self._set_aside.add(job)
                else:  # its reader has caught up meanwhile
                    arrivals.append([job])
            if self._should_clear_cache:
                self._should_clear_cache = False
                scheduler.clear_cache()
                self._pictures.clear_cache()
            self._is_working = is_working = bool(arrivals) or not scheduler.is_idle
        for jobs in arrivals:
            scheduler.add(jobs)
            self._pictures.add(jobs)
        return is_working

    def _step(self, scheduler: Scheduler) -> None:
        began, step = time.perf_counter(), scheduler.schedule()
        batches = [[work] for work in step if work.is_alone]
        if len(batches) < len(step):
            batches.append([work for work in step if not work.is_alone] if batches else step)
        for batch in batches:
            started = time.perf_counter()
            if self._run(batch):
                seconds = time.perf_counter() - started
                self._deliver(batch)
                scheduler.complete(batch, seconds)
            else:
                scheduler.abandon(batch)
        self._pictures.work(time.perf_counter() - began if step else None)

    def _run(self, step: Sequence[Work]) -> bool:
        with self._lock:
            self._running = step
            self._cancel_step_if_unwanted()  # its jobs may have ended while it was being planned
        is_whole = self._program.run([work.segment for work in step])
        self._end_step()
        return is_whole

    def _end_step(self) -> None:
        with self._lock:
            self._running = ()
            self._program.clear_cancellation()  # a late request must not hit the next step

    def _deliver(self, step: Sequence[Work]) -> None:
        row = 0
        for work in step:
            rows = range(row, row := row + work.n_results)
            if rows and not work.job.is_done:
                try:
                    work.deliver(self._program.results, rows)
                except Exception as error:
                    is_expected = isinstance(error, SkainetError)  # frames would hold the slab
                    work.job.end(error.with_traceback(None) if is_expected else error)

    def _restart_in_child(self) -> None:
        """Start afresh after a fork, which copies no thread and may have caught ours mid-step."""
        jobs = list(self._jobs)
        self._reset()
        for job in jobs:
            job.changed.forget_waiters()
            job.end(ClosedError("A request does not survive a fork; make it again in the child."))


def _after_fork() -> None:
    for stepper in _STEPPERS:
        stepper._restart_in_child()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
