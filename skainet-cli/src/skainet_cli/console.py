"""The standard streams, made to behave on Windows as they do elsewhere."""

import contextlib
import errno
import io
import os
import sys
from pathlib import Path
from typing import TextIO

END_OF_INPUT = "Ctrl-Z" if sys.platform == "win32" else "Ctrl-D"
_PROCESS_ESCAPE_CODES = 0x1 | 0x4  # ENABLE_PROCESSED_OUTPUT, ENABLE_VIRTUAL_TERMINAL_PROCESSING


def prepare_output() -> None:
    """Let stdout and stderr take any text that a model writes."""
    for stream in (sys.stdout, sys.stderr):
        if not isinstance(stream, io.TextIOWrapper):
            continue
        if sys.platform == "win32" and not _add_console_mode(stream, _PROCESS_ESCAPE_CODES):
            # A pipe or a file would get a legacy code page, which lacks most characters.
            encoding = None if os.environ.get("PYTHONIOENCODING") else "utf-8"
            stream.reconfigure(encoding=encoding, newline="\n")
        stream.reconfigure(errors="backslashreplace")


def is_terminal(stream: TextIO | None) -> bool:
    """Whether a stream is a terminal. Windows's `isatty` says so of its null device too."""
    if not (stream and stream.isatty()):
        return False
    return _add_console_mode(stream, 0) if sys.platform == "win32" else True


def is_closed_pipe(error: OSError) -> bool:
    """Whether the reader of the output has gone, which Windows reports as an invalid argument."""
    if sys.platform == "win32" and error.errno == errno.EINVAL:
        return not (error.filename or error.winerror)
    return error.errno == errno.EPIPE


def discard_output() -> None:
    """Send what stdout still holds to the null device, so that Python's last flush succeeds."""
    with contextlib.suppress(OSError, ValueError), Path(os.devnull).open("wb") as null:
        os.dup2(null.fileno(), sys.stdout.fileno())


def _add_console_mode(stream: TextIO, flags: int) -> bool:
    """Switch on these flags of a Windows console. False if the stream is not one."""
    if sys.platform == "win32":
        import ctypes
        import msvcrt

        kernel32, mode = ctypes.windll.kernel32, ctypes.c_uint32()
        with contextlib.suppress(OSError, ValueError):  # it is in memory, or closed
            handle = ctypes.c_void_p(msvcrt.get_osfhandle(stream.fileno()))
            if kernel32.GetConsoleMode(handle, ctypes.byref(mode)):
                kernel32.SetConsoleMode(handle, mode.value | flags)
                return True
    return False
