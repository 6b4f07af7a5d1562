"""Finds providers through entry points. A plugin that fails costs only its own providers."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib import metadata

import pluggy

from skainet.backends.provider import Provider
from skainet.plugins import entry_points

ENTRY_POINT_GROUP = "skainet.backends"
INTERFACE_VERSION = 1
"""A plugin states, as `SKAINET_INTERFACE`, the version that it was written for."""

hookimpl = pluggy.HookimplMarker("skainet")
_hookspec = pluggy.HookspecMarker("skainet")


class _Hooks:
    @_hookspec
    def skainet_providers(self) -> Iterable[Provider]:
        """The plugin's providers, whether or not they can run here."""
        raise NotImplementedError


@dataclass(frozen=True)
class BrokenPlugin:
    name: str
    reason: str


def error_text(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def _providers_of(entry: metadata.EntryPoint) -> list[Provider]:
    plugin = entry.load()
    version = getattr(plugin, "SKAINET_INTERFACE", None)
    if version != INTERFACE_VERSION:
        raise ImportError(f"it states SKAINET_INTERFACE = {version}, not {INTERFACE_VERSION}")
    # A manager for each plugin, because in pluggy one failure aborts the whole hook call.
    manager = pluggy.PluginManager("skainet")
    manager.add_hookspecs(_Hooks)
    manager.register(plugin)
    providers = [provider for found in manager.hook.skainet_providers() for provider in found]
    if not providers:
        raise ImportError("it has no skainet_providers hook that returns a provider")
    for provider in providers:
        is_named = isinstance(provider, Provider) and isinstance(provider.name, str)
        if not (is_named and isinstance(provider.priority, int)):
            raise TypeError(f"{provider!r} is not a Provider with a name and a priority")
    return providers


def discover() -> Iterator[Provider | BrokenPlugin]:
    """Every installed provider, and every plugin that did not load."""
    for entry in entry_points(ENTRY_POINT_GROUP):
        try:
            yield from _providers_of(entry)
        except (Exception, SystemExit) as error:
            yield BrokenPlugin(entry.name, f"its plugin did not load ({error_text(error)})")
