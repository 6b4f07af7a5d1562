"""Linux's file leases, which make a writer wait until we have stopped reading a mapping."""

import ctypes
import os
import signal
import sys
import time
from contextlib import suppress

_WRITER_SECONDS = 0.1
"""How long a writer that was kept waiting is given to make its first change."""

if sys.platform == "linux":
    import fcntl

    # It keeps the GIL, which can take a whole switch interval to get back, on every step.
    _fcntl_with_gil = ctypes.PyDLL(None).fcntl

    class Lease:
        """A read lease, if one is to be had: the file must be ours, and not open for writing."""

        def __init__(self, descriptor: int) -> None:
            self._descriptor: int | None = None
            self._is_taken = False
            with suppress(OSError):  # opened anew, as all copies of a descriptor share one lease
                self._descriptor = os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY)

        def is_intact(self) -> bool:
            """Whether nobody has asked to write since the lease was taken."""
            return self._is_taken and (
                _fcntl_with_gil(self._descriptor, fcntl.F_GETLEASE) == fcntl.F_RDLCK
            )

        def renew(self) -> None:
            """Let a waiting writer go ahead, and take the lease if no writer is left."""
            deadline = time.monotonic() + (_WRITER_SECONDS if self._is_taken else 0)
            self._give_up()
            while self._descriptor is not None and not self._is_taken:
                try:
                    # A writer is announced by a signal. The usual one would end the process.
                    fcntl.fcntl(self._descriptor, fcntl.F_SETSIG, signal.SIGURG)
                    fcntl.fcntl(self._descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
                    self._is_taken = True
                except BlockingIOError:
                    if time.monotonic() >= deadline:
                        return
                    time.sleep(_WRITER_SECONDS / 100)
                except OSError:
                    self.close()

        def close(self) -> None:
            self._give_up()  # closing is not enough if a forked child has the descriptor too
            descriptor, self._descriptor = self._descriptor, None
            if descriptor is not None:
                os.close(descriptor)

        def _give_up(self) -> None:
            if self._is_taken and self._descriptor is not None:
                with suppress(OSError):  # the system takes it away if a writer waits too long
                    fcntl.fcntl(self._descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
            self._is_taken = False

else:

    class Lease:
        """Other systems have none."""

        def __init__(self, descriptor: int) -> None: ...

        def is_intact(self) -> bool:
            return False

        def renew(self) -> None: ...

        def close(self) -> None: ...
