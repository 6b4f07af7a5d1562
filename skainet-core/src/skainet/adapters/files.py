"""Finds and opens the files that peft saves, in a folder or on the hub."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from skainet.adapters.settings import LoraSettings
from skainet.errors import ModelFileError, SourceError
from skainet.formats import Source
from skainet.formats.files import reading
from skainet.formats.hub.cache import Snapshot
from skainet.formats.hub.selection import Request, settings_files
from skainet.formats.safetensors_reading import ADAPTER_CONFIG, open_tensor_file
from skainet.formats.sources import locate
from skainet.tensors import PackedTensor

WEIGHTS = "adapter_model.safetensors"


@dataclass(frozen=True)
class Adapter:
    """An adapter's files, opened but not read."""

    folder: Path
    settings: LoraSettings
    tensors: Mapping[str, PackedTensor]
    """By the file's names."""


class _AdapterRequest(Request):
    """An adapter on the hub. Its `variant` is a folder of the repository, as of a checkpoint."""

    def needed_files(self, snapshot: Snapshot) -> Iterator[str]:
        prefix = f"{self.variant}/" if self.variant else ""
        names = [name.removeprefix(prefix) for name in snapshot.files if name.startswith(prefix)]
        for name in (ADAPTER_CONFIG, WEIGHTS):
            if name not in names:
                raise SourceError(f"{self.name} has no {name}, so it cannot be used as an adapter.")
        return (prefix + name for name in (ADAPTER_CONFIG, *settings_files(names), WEIGHTS))

    def path_in(self, snapshot: Snapshot) -> Path:
        return snapshot.folder / (self.variant or "")

    def gguf_in(self, snapshot: Snapshot) -> None:
        return None

    def conversion_in(self, snapshot: Snapshot) -> None:
        return None


def open_adapter(source: Source) -> Adapter:
    """Open an adapter by its folder, by one of its two files, or by its name on the hub."""
    path = locate(source, weights=True, kind=_AdapterRequest)
    folder = path.parent if path.name in (ADAPTER_CONFIG, WEIGHTS) else path
    with reading(path):
        if not (folder / ADAPTER_CONFIG).exists():
            raise ModelFileError(
                f"{path} is not a PEFT adapter, which is a folder with {ADAPTER_CONFIG} and "
                f"{WEIGHTS}."
            )
        settings = LoraSettings.read(folder / ADAPTER_CONFIG)
        if not (folder / WEIGHTS).exists():
            raise ModelFileError(
                f"{folder} is missing {WEIGHTS}; if it has adapter_model.bin, save it again with "
                "safe_serialization=True."
            )
        return Adapter(folder, settings, open_tensor_file(folder / WEIGHTS).tensors)
