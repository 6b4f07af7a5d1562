"""Finds and opens a GGUF's projector: the `mmproj` file that holds its vision tower."""

from dataclasses import replace
from pathlib import Path

from skainet.errors import ModelFileError, SourceError
from skainet.formats.checkpoint import Checkpoint
from skainet.formats.files import names_in, reading
from skainet.formats.gguf.names import projectors_for
from skainet.formats.gguf.reading import open_gguf
from skainet.formats.hub.cache import Snapshot, snapshot_of
from skainet.formats.hub.fetching import fetch_file
from skainet.formats.safetensors_reading import CONFIG, PROCESSOR_FILES
from skainet.formats.sources import Source, locate, open_checkpoint

ARCHITECTURE = "clip"
FILE_TYPE = "mmproj"


def has_tower(model: Checkpoint) -> bool:
    """Whether a model has a vision tower inside it, or a projector beside it."""
    return bool(model.config.get("vision_config") or find_projector(model))


def tower_source(model: Checkpoint) -> Checkpoint | None:
    """The checkpoint that holds a model's tower, if it has one. What is missing is downloaded."""
    has_fetched = fetch_missing_files(model)
    if model.config.get("vision_config"):
        fresh = open_checkpoint(model.path) if has_fetched else model
        return replace(model, side_files=fresh.side_files)
    path = find_projector(model)
    return open_projector(path) if path else None


def find_projector(model: Checkpoint) -> Path | None:
    """The projector beside a GGUF or in its repository, where it may not be downloaded yet."""
    path = model.path
    if model.format != "gguf":
        return None
    if snapshot := snapshot_of(path):
        found = [snapshot.folder / name for name in snapshot.projectors_for(path)]
    else:
        with reading(path.parent):
            names = names_in(path.parent)
        found = [path.with_name(name) for name in projectors_for(path.name, names)]
    if len(found) > 1:
        raise SourceError(
            f"{model.name} has several projectors beside it, and none is named after it; choose "
            f"one with --projector (projector=): {', '.join(each.name for each in found)}."
        )
    return found[0] if found else None


def missing_files(model: Checkpoint) -> list[str]:
    """The files for pictures that a cached model's repository has, and the cache has not.

    That is a projector that is plainly its own, or the settings of its image processor.
    """
    if not (snapshot := _snapshot(model)):
        return []
    if model.format == "gguf":
        names = snapshot.projectors_for(model.path)
        names = names if len(names) == 1 else []
    else:
        wanted = PROCESSOR_FILES if model.config.get("vision_config") else ()
        names = [name for name in wanted if name in snapshot.files]
    return [name for name in names if not snapshot.has([name])]


def fetch_missing_files(model: Checkpoint) -> bool:
    """Download the `missing_files`, and tell whether there were any."""
    names, snapshot = missing_files(model), _snapshot(model)
    for name in names:
        assert snapshot
        fetch_file(snapshot, name)
    return bool(names)


def _snapshot(model: Checkpoint) -> Snapshot | None:
    return snapshot_of(model.path if model.format == "gguf" else model.path / CONFIG)


def open_projector(source: Source) -> Checkpoint:
    """Open a projector by its path, or by a name such as owner/repo/mmproj-F16.gguf."""
    path = locate(source, weights=True)
    if path.is_dir():
        raise ModelFileError(f"{path} is a folder; a projector is one mmproj file.")
    with reading(path):
        projector = open_gguf(path, FILE_TYPE)
    if projector.architecture != ARCHITECTURE:
        raise ModelFileError(
            f"{path} is a {projector.architecture} model, not a projector; name an mmproj file."
        )
    return projector
