"""Telling text that is piped in from a stdin that a parent process has merely left open."""

import contextlib
import os
import select
import sys
from pathlib import Path

_WAIT_SECONDS = 5
_PROCESSES = Path("/proc")


def is_silent() -> bool:
    """Whether stdin gives neither text nor its end for a while."""
    return not _is_ready(_WAIT_SECONDS)


def is_only_left_open() -> bool:
    """Whether stdin is known not to be a command's stdout, as in `slow | skainet`.

    Only Linux can tell.
    """
    if not (_PROCESSES / "self" / "fd").is_dir():
        return False
    pipe = f"pipe:[{os.fstat(sys.stdin.fileno()).st_ino}]"
    for process in _PROCESSES.glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if str((process / "fd" / "1").readlink()) == pipe:
                return False
    return True


def has_text() -> bool:
    """Whether text is waiting on stdin now. A byte of it is consumed."""
    return _is_ready(0) and bool(sys.stdin.buffer.read(1))


def _is_ready(seconds: float) -> bool:
    try:
        if sys.platform == "win32":  # whose select takes only sockets
            import _winapi
            import msvcrt
            import time

            pipe, deadline = msvcrt.get_osfhandle(sys.stdin.fileno()), time.monotonic() + seconds
            while not (n_bytes := _winapi.PeekNamedPipe(pipe)[0]) and time.monotonic() < deadline:
                time.sleep(0.01)
            return bool(n_bytes)
        return bool(select.select([sys.stdin.fileno()], [], [], seconds)[0])
    except (OSError, ValueError):  # it is in memory or, on Windows, has ended or is a file
        return True
