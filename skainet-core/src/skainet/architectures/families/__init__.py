"""One module for each family. Any subclass of `Family` in this package is found by its names."""

import importlib
import pkgutil
from collections.abc import Iterator

from skainet.architectures import hf
from skainet.architectures.family import Family
from skainet.errors import UnsupportedModelError
from skainet.formats.checkpoint import Checkpoint


def _with_descendants(families: list[type[Family]]) -> Iterator[type[Family]]:
    for family in families:
        yield family
        yield from _with_descendants(family.__subclasses__())


def family_of(checkpoint: Checkpoint) -> type[Family]:
    """The family that declares the checkpoint's architecture or model type as its own."""
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    families = list(_with_descendants(Family.__subclasses__()))
    if checkpoint.dialect == "gguf":
        name = checkpoint.architecture
        known = {family.name: family for family in families if "name" in vars(family)}
    else:
        name = hf.model_type(checkpoint)
        known = {key: family for family in families for key in vars(family).get("model_types", ())}
    if name not in known:
        raise UnsupportedModelError(
            f"{checkpoint.path} has the architecture {name[:200]!r}, which is not supported; "
            f"these are: {', '.join(sorted(known))}."
        )
    return known[name]
