"""Files that are open or mapped, which Windows lets nobody replace, move or delete."""

import errno
import gc
import sys
import time
from collections.abc import Iterable
from pathlib import Path

_SHARING_VIOLATION = 32
_PAUSES = (0, 0.05, 0.15, 0.3, 0.5)
"""Seconds between tries. A virus scanner or the indexer opens each new file for a moment."""


def wait_until_unused(paths: Iterable[Path]) -> None:
    """Raise PermissionError if one of these paths is a file that stays in use."""
    if sys.platform == "win32":
        for file in filter(Path.is_file, paths):
            _wait_for(file)


def _wait_for(file: Path) -> None:
    for pause in _PAUSES:
        time.sleep(pause)
        try:
            file.rename(file)
        except OSError as error:
            if getattr(error, "winerror", None) == _SHARING_VIOLATION:
                gc.collect()  # a dropped model of this process may still have it mapped
                continue
        return
    cause = f"{file.name} is in use; close the model or the program that has it open"
    raise PermissionError(errno.EACCES, cause)
