"""The arguments of `convert` that say how to quantise, checked before anything is downloaded."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from skainet.architectures.mixtures import Mixture, mixture_named
from skainet.errors import ArgumentError
from skainet.formats.files import quoted, reading
from skainet.formats.gguf.imatrix import Sums, is_imatrix, read_imatrix
from skainet.formats.sources import local_path
from skainet.runtime.counts import parse_size

Calibration = str | os.PathLike[str] | bool | None


@dataclass(frozen=True)
class ImatrixFile:
    """An importance matrix that llama.cpp made, by tensor name."""

    path: Path
    sums: Mapping[str, Sums]


@dataclass(frozen=True)
class Recipe:
    """How to quantise a model. With neither a mixture nor a size, matrices stay as they are."""

    mixture: Mixture | None
    size: int | None
    """The most bytes of the whole file."""
    calibration: str | ImatrixFile | bool
    """A text, statistics, True for the model's own text, or False for none."""

    @classmethod
    def checked(
        cls, quantize: str | None, size: float | str | None, calibration: Calibration
    ) -> "Recipe":
        mixture = None if quantize is None else mixture_named(quantize)
        n_bytes = None if size is None else parse_size(size)
        if n_bytes == 0:
            raise ArgumentError(f"No model fits in a size of {size!r}; write it like 1.1G or 800M.")
        source = _read_calibration(calibration)
        is_useful = n_bytes is not None or bool(mixture and mixture.wants_calibration)
        return cls(mixture, n_bytes, is_useful and source)

    @property
    def name(self) -> str | None:
        """The mixture's name, unless it is a plain encoding that the tensors themselves show."""
        return self.mixture.name if self.mixture and self.mixture.wants_calibration else None


def _read_calibration(given: Calibration) -> str | ImatrixFile | bool:
    if given is None or isinstance(given, bool):
        return given is not False
    if not isinstance(given, str | os.PathLike):
        raise ArgumentError(
            f"calibration must be a text file, an imatrix file or False, not {quoted(given)}."
        )
    path = local_path(given)
    if is_imatrix(path):
        return ImatrixFile(path, read_imatrix(path))
    try:
        with reading(path):
            text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ArgumentError(
            f"{path} is not UTF-8 at byte {error.start:,}; save the calibration text as UTF-8."
        ) from None
    if not text.strip():
        raise ArgumentError(f"{path} has no text to calibrate on.")
    return text
