"""Where the cache keeps the GGUFs that were converted from a repository's SafeTensors.

Each has a folder of its own, with its projector and its prediction head, that appears whole:

    models--OWNER--REPO/.skainet/converted/COMMIT/Q4_K_M/REPO-Q4_K_M.gguf
"""

import re
import shutil
from collections.abc import Callable
from pathlib import Path

from skainet.formats.gguf.names import quantisation
from skainet.formats.hub.cache import OWN_FOLDER, not_saved, repository_of
from skainet.formats.in_use import wait_until_unused

_DRAFT = ".partial"


def conversion_name(variant: str | None) -> str | None:
    """The usual spelling of a variant, if it is a quantisation. Q4_K is short for Q4_K_M."""
    name = (variant or "").upper()
    return re.sub(r"^Q[345]_K$", r"\g<0>_M", name) if name and quantisation(name) == name else None


def conversions_folder(snapshot: Path) -> Path:
    """The folder for all that is converted from the snapshot in this folder."""
    return snapshot.parent.parent / OWN_FOLDER / "converted" / snapshot.name


def converted_path(snapshot: Path, name: str) -> Path:
    """Where the conversion with this name lies, once it is made."""
    repo = repository_of(snapshot) or ""
    return conversions_folder(snapshot) / name / f"{repo.rpartition('/')[2]}-{name}.gguf"


def converted_names(snapshot: Path) -> list[str]:
    """The quantisations that a snapshot has been converted to."""
    folders = conversions_folder(snapshot).glob("*")
    return sorted(each.name for each in folders if conversion_name(each.name))


def make_once(path: Path, write: Callable[[Path], object]) -> None:
    """Have a conversion written, unless it exists. One process does it, while others wait."""
    from huggingface_hub.utils import WeakFileLock  # type: ignore[attr-defined]

    folder, draft = path.parent, path.parent.with_name(_DRAFT)
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with WeakFileLock(folder.with_name(".lock")):
            if path.exists():
                return
            for leftover in (draft, folder):  # of a killed process, or of a file deleted by hand
                shutil.rmtree(leftover, ignore_errors=True)
            try:
                draft.mkdir()
                write(draft / path.name)
                wait_until_unused(draft.iterdir())
                draft.rename(folder)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    except OSError as error:
        raise not_saved(path, error) from error
