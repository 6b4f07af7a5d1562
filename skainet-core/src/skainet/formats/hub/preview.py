"""Reads the header of a GGUF on the hub without downloading its weights."""

import logging
from pathlib import Path

from skainet.errors import ModelFileError, UnsupportedModelError
from skainet.formats.checkpoint import Checkpoint
from skainet.formats.gguf.header import MAX_HEADER_BYTES
from skainet.formats.gguf.reading import preview_gguf

_log = logging.getLogger(__name__)
# A header does not state its length. With its vocabulary, most have 1 to 16 MB.
_LENGTHS = (1 << 16, 1 << 20, 1 << 23, 1 << 24, MAX_HEADER_BYTES)


def preview_remote_gguf(repo: str, commit: str, name: str) -> Checkpoint | None:
    """The model without its data, or None if that fails: the download will then say why."""
    for length in _LENGTHS:
        try:
            start = _read_start(repo, commit, name, length)
        except Exception as error:  # the client's HTTP library differs from version to version
            _log.info("The header of %s cannot be read ahead: %s", name, error)
            break
        try:
            return preview_gguf(Path(repo, name), start) if start else None
        except UnsupportedModelError:
            raise
        except ModelFileError:
            if len(start) < length:
                break
    return None


def _read_start(repo: str, commit: str, name: str, length: int) -> bytes:
    """The first bytes of a file, also from a mirror that ignores the range and sends it all."""
    from huggingface_hub import constants, get_session, hf_hub_url
    from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

    with get_session().stream(
        "GET",
        hf_hub_url(repo, name, revision=commit),
        headers={**build_hf_headers(), "Range": f"bytes=0-{length - 1}"},
        follow_redirects=True,
        timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT,
    ) as response:
        response.raise_for_status()
        return next(response.iter_bytes(length), b"")
