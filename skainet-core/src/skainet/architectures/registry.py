"""Finds a checkpoint's family among the built-in ones and those of installed plugins."""

import importlib
import pkgutil
from collections.abc import Iterator
from functools import cache
from types import ModuleType
from typing import NamedTuple

from skainet.architectures import families
from skainet.architectures.family import Family
from skainet.architectures.hf import HFLayout
from skainet.architectures.hf.checkpoint import model_type
from skainet.errors import UnsupportedModelError
from skainet.formats.checkpoint import Checkpoint
from skainet.plugins import entry_points

ENTRY_POINT_GROUP = "skainet.families"


class _Entry(NamedTuple):
    """One name of a family: its GGUF architecture, or a model type with its layout."""

    dialect: str
    name: str
    module: str
    family: Family
    layout: HFLayout | None


def _entries(module: ModuleType) -> Iterator[_Entry]:
    for family in module.FAMILIES:
        if not isinstance(family, Family) or not isinstance(family.name, str):
            raise TypeError(f"{family!r} is not a Family with a name")
        yield _Entry("gguf", family.name, module.__name__, family, None)
        for layout in family.hf:
            names = layout.model_types
            if isinstance(names, str) or not all(isinstance(name, str) for name in names):
                raise TypeError(f"model_types is {names!r}, not a list of names")
            yield from (_Entry("hf", name, module.__name__, family, layout) for name in names)


@cache
def discover() -> tuple[list[_Entry], list[str]]:
    """Every family's names, and a sentence for each plugin that did not load."""
    entries: list[_Entry] = []
    failures = []
    for module in pkgutil.iter_modules(families.__path__):
        entries += _entries(importlib.import_module(f"{families.__name__}.{module.name}"))
    for plugin in entry_points(ENTRY_POINT_GROUP):
        try:
            entries += list(_entries(plugin.load()))
        except (Exception, SystemExit) as error:
            failures.append(f"The family plugin {plugin.name!r} did not load ({error!r}).")
    return entries, failures


def find_family(checkpoint: Checkpoint) -> tuple[Family, HFLayout | None]:
    """A checkpoint's family, and its layout if the checkpoint is one of transformers.

    A name that two families declare is an error, for the models that have that name.
    """
    entries, failures = discover()
    name = checkpoint.architecture if checkpoint.dialect == "gguf" else model_type(checkpoint)
    known = [entry for entry in entries if entry.dialect == checkpoint.dialect]
    matches = [entry for entry in known if entry.name == name]
    if len(matches) == 1:
        return matches[0].family, matches[0].layout
    found = f"{checkpoint.path} has the architecture {name[:200]!r}"
    if matches:
        modules = " and ".join(entry.module for entry in matches)
        raise UnsupportedModelError(
            f"{found}, which is declared more than once, by {modules}; uninstall a plugin, or "
            "rename its family."
        )
    names = ", ".join(sorted({entry.name for entry in known}))
    unknown = f"{found}, which is not supported; these are: {names}."
    raise UnsupportedModelError(" ".join([unknown, *failures]))


def layouts_for(checkpoint: Checkpoint) -> list[HFLayout]:
    """A checkpoint's own layout, or for a GGUF those of the models that it may be made from."""
    family, own = find_family(checkpoint)
    kin = (entry for entry in discover()[0] if entry.family.forward is family.forward)
    return [own] if own else [entry.layout for entry in kin if entry.layout]
