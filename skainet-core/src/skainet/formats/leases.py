"""Linux's file leases, which make a writer wait until we have stopped reading a mapping."""

import ctypes
import os
import signal
import sys
from contextlib import suppress

if sys.platform == "linux":
    import fcntl

    # It keeps the GIL, which can take a whole switch interval to get back, on every step.
    _fcntl_with_gil = ctypes.PyDLL(None).fcntl


class Lease:
    """A read lease. There is none on other systems, some file systems, or another user's file."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor: int | None = None
        self.met_a_writer = False
        """Whether it was refused because someone has the file open for writing."""
        if sys.platform == "linux":
            try:  # opened anew, as all copies of a descriptor share one lease
                self._descriptor = os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY)
                # A writer is announced by a signal. The usual one would end the process.
                fcntl.fcntl(self._descriptor, fcntl.F_SETSIG, signal.SIGURG)
                fcntl.fcntl(self._descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            except OSError as error:
                self.met_a_writer = isinstance(error, BlockingIOError)
                self.release()

    def is_intact(self) -> bool:
        """Whether it is held, and nobody has asked to write since it was taken."""
        if sys.platform == "linux" and self._descriptor is not None:
            return bool(_fcntl_with_gil(self._descriptor, fcntl.F_GETLEASE) == fcntl.F_RDLCK)
        return False

    def release(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if sys.platform == "linux" and descriptor is not None:
            with suppress(OSError):  # closing is not enough if a forked child has the descriptor
                fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
            os.close(descriptor)
