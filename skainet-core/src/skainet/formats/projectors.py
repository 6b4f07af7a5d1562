"""Finds and opens a GGUF's projector: the `mmproj` file that holds its vision tower."""

from dataclasses import replace
from pathlib import Path

from skainet.errors import ModelFileError, SourceError
from skainet.formats import hub
from skainet.formats.checkpoint import Checkpoint
from skainet.formats.files import names_in, reading
from skainet.formats.gguf_names import projectors_for
from skainet.formats.gguf_reading import open_gguf
from skainet.formats.hub_cache import snapshot_of
from skainet.formats.safetensors_reading import CONFIG, PROCESSOR_FILES
from skainet.formats.sources import Source, locate, open_checkpoint

ARCHITECTURE = "clip"
FILE_TYPE = "mmproj"


def tower_source(model: Checkpoint) -> Checkpoint | None:
    """The checkpoint that holds a model's tower, if it has one. What is missing is downloaded."""
    if model.format == "gguf":
        fetch_projector(model.path)
        path = find_projector(model.path)
        return open_projector(path) if path else None
    if not model.config.get("vision_config"):
        return None
    snapshot = snapshot_of(model.path / CONFIG)  # 0.1.0 left out the image processor's settings
    names = [name for name in PROCESSOR_FILES if snapshot and name in snapshot.files]
    if not snapshot or snapshot.has(names):
        return model
    for name in names:
        hub.fetch_file(snapshot, name)
    return replace(model, side_files=open_checkpoint(model.path).side_files)


def find_projector(model: Path) -> Path | None:
    """The projector beside a model or in its repository, where it may not be downloaded yet."""
    if snapshot := snapshot_of(model):
        found = [snapshot.folder / name for name in snapshot.projectors_for(model)]
    else:
        with reading(model.parent):
            names = names_in(model.parent)
        found = [model.with_name(name) for name in projectors_for(model.name, names)]
    if len(found) > 1:
        raise SourceError(
            f"{model.name} has several projectors beside it, and none is named after it; choose "
            f"one with --projector (projector=): {', '.join(path.name for path in found)}."
        )
    return found[0] if found else None


def fetch_projector(model: Path) -> None:
    """Download a cached model's projector, if its repository has one that is plainly its own."""
    snapshot = snapshot_of(model)
    names = snapshot.projectors_for(model) if snapshot else []
    if snapshot and len(names) == 1 and not snapshot.has(names):
        hub.fetch_file(snapshot, names[0])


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
