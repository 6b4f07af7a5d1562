"""Finds the files beside a model that may hold its prediction head or its assistant."""

from contextlib import suppress
from pathlib import Path

from skainet.formats.files import names_in
from skainet.formats.gguf.names import heads_for
from skainet.formats.hub.cache import snapshot_of


def find_heads(model: Path) -> list[Path]:
    """The likeliest by their names, among those on disk.

    A GGUF's are named `mtp-*.gguf`, or lie in a folder named `MTP`. A folder's assistant has its
    name, followed by "-assistant".
    """
    with suppress(OSError):  # a model loads from a folder that cannot be listed
        if model.is_dir():
            assistant = Path(f"{model}-assistant")
            return [assistant] if assistant.is_dir() else []
        if snapshot := snapshot_of(model):
            names = [name for name in snapshot.heads_for(model) if snapshot.has([name])]
            return [snapshot.folder / name for name in names]
        names = names_in(model.parent)
        for inner in [name for name in names if name.lower() == "mtp"]:
            if (folder := model.with_name(inner)).is_dir():
                names += [f"{inner}/{name}" for name in names_in(folder)]
        return [model.parent / name for name in heads_for(model.name, names)]
    return []
