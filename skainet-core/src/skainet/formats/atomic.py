"""Writing a file so that it appears whole or not at all."""

import errno
import secrets
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from skainet.errors import SourceError
from skainet.formats.descriptors import flush_to_disk
from skainet.formats.in_use import wait_until_unused

_ENDING_SIGNALS = [s for s in signal.Signals if s.name in ("SIGTERM", "SIGHUP", "SIGBREAK")]
_drafts: set[Path] = set()
"""All that are being written, as one signal handler serves blocks within blocks."""


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Give an empty draft beside `path`, which replaces it if the block ends without an error."""
    draft = path.parent / f".skainet-{secrets.token_hex(6)}.partial"
    try:
        wait_until_unused([path])  # before the work, too
        with _temporary(draft):
            draft.touch(exist_ok=False)
            yield draft
            with draft.open("ab") as file:
                flush_to_disk(file.fileno())  # some file systems report a full disk only now
            wait_until_unused([draft, path])
            draft.replace(path)
    except OSError as error:
        raise SourceError(f"{path} cannot be written: {_cause(error)}.") from error


@contextmanager
def _temporary(path: Path) -> Iterator[None]:
    """Delete a file after the block, or before a signal that nobody handles ends the process."""

    def delete(*drafts: Path) -> None:
        for draft in drafts:
            with suppress(OSError):
                draft.unlink()

    def delete_and_die(number: int, _frame: object) -> None:
        if sys.platform != "win32":  # where the block must first close the file, as it unwinds
            delete(*_drafts)
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        raise SystemExit(128 + number)  # a container's first process is not ended by the signal

    is_main = threading.current_thread() is threading.main_thread()  # no other may set a handler
    fatal = [n for n in _ENDING_SIGNALS if is_main and signal.getsignal(n) == signal.SIG_DFL]
    try:
        _drafts.add(path)
        for number in fatal:
            signal.signal(number, delete_and_die)
        yield
    finally:
        delete(path)
        _drafts.discard(path)
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)


def _cause(error: OSError) -> str:
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return (
            f"the disk is full or a limit was reached ({error.strerror}); free some space or "
            "write to another disk"
        )
    if error.errno == errno.ENOENT:
        return "its folder does not exist"
    return error.strerror or str(error)
