"""Writes cache blocks to the store from a thread of its own. The stepper never waits for it."""

import contextlib
import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from skainet.runtime.caches.pools import Pool
from skainet.runtime.store.folder import EntryFolder
from skainet.tensors import Bytes

_MAX_BATCHES = 1024
"""With this many waiting, the disk cannot keep up, and no more are taken."""
_MAX_COPIED_BYTES = 128_000_000
"""The most memory for copies of unwritten blocks that a full cache has taken back."""


@dataclass(slots=True)
class BlockWrite:
    """A block that is to become an entry."""

    name: str
    used_ns: int
    pool: Pool
    block: int
    is_pinned: bool = True
    """Whether it holds a reference to the block, so that sequences copy that before they write."""
    copy: Bytes | None = None

    def read(self) -> Bytes:
        return np.concatenate(self.pool.parts(self.block))


class BlockWriter:
    """A queue of blocks to write. Only its caller's thread changes the pools."""

    def __init__(self, folder: EntryFolder, is_stale: Callable[[], bool]) -> None:
        """Write to `folder`, until `is_stale` says that the model's files have changed."""
        self._folder, self._is_stale = folder, is_stale
        self._executor = ThreadPoolExecutor(1, "skainet-store")
        self._process = os.getpid()
        self._batches: deque[tuple[Future[None], Sequence[BlockWrite]]] = deque()

    def submit(self, writes: Sequence[BlockWrite]) -> bool:
        """Pin the blocks and queue them. False if the queue is full."""
        self.unpin_written()
        if len(self._batches) >= _MAX_BATCHES:
            return False
        try:
            future = self._executor.submit(self._write, writes)
        except RuntimeError:  # the interpreter is exiting, and starts no more work on threads
            self._write(writes)
            return True
        for write in writes:
            write.pool.share([write.block])
        self._batches.append((future, writes))
        return True

    def unpin_written(self) -> None:
        while self._batches and self._batches[0][0].done():
            for write in self._batches.popleft()[1]:
                _unpin(write)

    def unpin_all(self) -> bool:
        """Give back every block, after copying some of the unwritten. False if none was pinned."""
        waiting = [write for _, writes in self._batches for write in writes]
        room = _MAX_COPIED_BYTES - sum(w.pool.block_bytes for w in waiting if w.copy is not None)
        pinned = [write for write in waiting if write.is_pinned]
        for write in pinned:
            if write.pool.block_bytes <= room and write.name not in self._folder:
                write.copy = write.read()
                room -= write.pool.block_bytes
            _unpin(write)
        self.unpin_written()
        return bool(pinned)

    def close(self) -> None:
        """Wait until everything is written."""
        if self._process == os.getpid():  # a fork copies no thread
            with contextlib.suppress(RuntimeError):  # a finalizer, on the writer's own thread
                self._executor.shutdown()

    def _write(self, writes: Sequence[BlockWrite]) -> None:
        if self._is_stale():
            return
        for write in writes:
            if not self._folder.touch(write.name, write.used_ns):
                data = write.read() if write.is_pinned else None
                if not write.is_pinned:  # the block may have been overwritten as it was read
                    data = write.copy
                if data is not None:
                    self._folder.write(write.name, data, write.used_ns)
            write.copy = None


def _unpin(write: BlockWrite) -> None:
    if write.is_pinned:
        write.is_pinned = False
        write.pool.release([write.block])
