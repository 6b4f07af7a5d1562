"""Writing a file so that it appears whole or not at all."""

import errno
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from skainet.errors import SourceError


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Gives an empty draft beside `path`, which replaces it if the block ends without an error."""
    draft = path.parent / f".skainet-{secrets.token_hex(6)}.partial"
    try:
        draft.touch(exist_ok=False)
        yield draft
        with draft.open("ab") as file:
            os.fsync(file.fileno())  # some file systems report a full disk only now
        draft.replace(path)
    except OSError as error:
        raise SourceError(f"{path} cannot be written: {_cause(error)}.") from error
    finally:
        with suppress(OSError):
            draft.unlink()


def _cause(error: OSError) -> str:
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return (
            f"the disk is full or a limit was reached ({error.strerror}); free some space or "
            "write to another disk"
        )
    if error.errno == errno.ENOENT:
        return "its folder does not exist"
    return error.strerror or str(error)
