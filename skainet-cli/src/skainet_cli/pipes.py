"""Telling text that is piped in from a stdin that a parent process has merely left open."""

import contextlib
import os
import select
import sys
from pathlib import Path

_WAIT_SECONDS = 5


def is_silent() -> bool:
    """Whether stdin gives neither text nor its end for a while, and no command is feeding it."""
    try:
        descriptor = sys.stdin.fileno()
        is_ready = select.select([descriptor], [], [], _WAIT_SECONDS)[0]
    except (OSError, ValueError):  # it is in memory, or is Windows's, which cannot be asked
        return False
    return not (is_ready or _has_producer(descriptor))


def _has_producer(descriptor: int) -> bool:
    """Whether the pipe is the stdout of another process, as in `slow | skainet`. Linux can tell."""
    pipe = f"pipe:[{os.fstat(descriptor).st_ino}]"
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if str((process / "fd" / "1").readlink()) == pipe:
                return True
    return False
