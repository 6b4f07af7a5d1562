"""The installed providers: which can run here, and why the others cannot."""

import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from skainet.backends.discovery import BrokenPlugin, discover, error_text
from skainet.backends.provider import Provider
from skainet.errors import BackendError
from skainet.graph import ops
from skainet.tensors import Encoding, PackedTensor, encodings

INSTALL_NATIVE = "install skainet-backend-native from its folder in the SKaiNET repository"


@dataclass(frozen=True)
class ProviderStatus:
    """One line of `skainet backends`. A plugin that did not load has no priority."""

    name: str
    priority: int | None
    available: bool
    reason: str | None
    instruction_set: str | None = None
    encodings: tuple[str, ...] = ()
    builds: Mapping[str, str | None] = field(default_factory=dict, hash=False)
    """For each of its instruction sets, None if it can run here, or why not."""
    compiler: str | None = None


def _takes_matmul(provider: Provider, encoding: Encoding) -> bool:
    shape = (256, 256)
    zeros = np.zeros((256, encoding.row_bytes(256)), np.uint8)
    return provider.takes(ops.Matmul(PackedTensor("example", shape, encoding, lambda: zeros)))


class Registry:
    """Providers, probed once and ordered by priority."""

    def __init__(self, found: Iterable[Provider | BrokenPlugin]) -> None:
        self._providers: dict[str, Provider] = {}
        self._reasons: dict[str, str] = {}
        self._broken: list[BrokenPlugin] = []
        for item in sorted(found, key=lambda item: -getattr(item, "priority", 0)):
            if isinstance(item, BrokenPlugin):
                self._broken.append(item)
            elif item.name in self._providers:
                reason = f"{type(item).__module__} repeats the name of another provider"
                self._broken.append(BrokenPlugin(item.name, reason))
            else:
                self._providers[item.name] = item
                self._probe(item)

    def _probe(self, provider: Provider) -> None:
        try:
            reason = provider.probe()
        except (Exception, SystemExit) as error:
            reason = f"its probe failed ({error_text(error)})"
        if reason is not None:
            self._reasons[provider.name] = reason

    def available(self) -> list[Provider]:
        """The providers that can run here, highest priority first."""
        return [item for name, item in self._providers.items() if name not in self._reasons]

    def available_names(self) -> list[str]:
        """The names of `available()`."""
        return [provider.name for provider in self.available()]

    def best_available(self) -> Provider:
        """The provider of highest priority that can run here."""
        for provider in self.available():
            return provider
        raise BackendError(f"No backend can run here; {self.native_hint()}.")

    def find(self, name: str) -> Provider | None:
        """The provider with this name, whether or not it can run; None if there is none."""
        return self._providers.get(name)

    def why_not(self, name: str) -> str | None:
        """Why the provider with this name, or "provider:build", cannot run, or None if it can."""
        name, colon, build = name.partition(":")
        if name not in self._providers:
            reasons = (plugin.reason for plugin in self._broken if plugin.name == name)
            known = ", ".join(self.available_names()) or "none"
            return next(reasons, f"it is not installed (available: {known})")
        if name in self._reasons or not colon:
            return self._reasons.get(name)
        builds = self._providers[name].builds()
        return builds.get(build, f"there is no such build (it has {', '.join(builds) or 'none'})")

    def native_hint(self) -> str:
        """Say, as a clause for a message, how to get `native` running."""
        if self.find("native") or any(plugin.name == "native" for plugin in self._broken):
            return f"'native' cannot run because {self.why_not('native')}"
        return INSTALL_NATIVE

    def chain(self, highest: str | None = None) -> list[Provider]:
        """The providers that ops fall through, from `highest`, which must be able to run."""
        if highest is None:
            highest = self.best_available().name
        if reason := self.why_not(highest):
            raise BackendError(f"The backend {highest!r} cannot run because {reason}.")
        name, _, build = highest.partition(":")
        first, *others = self.available()[self.available_names().index(name) :]
        return [first.with_build(build) if build else first, *others]

    def statuses(self) -> list[ProviderStatus]:
        """Every provider, highest priority first, and then every plugin that did not load."""
        broken = [ProviderStatus(item.name, None, False, item.reason) for item in self._broken]
        return [self._status(provider) for provider in self._providers.values()] + broken

    def _status(self, provider: Provider) -> ProviderStatus:
        if reason := self._reasons.get(provider.name):
            return ProviderStatus(provider.name, provider.priority, False, reason)
        return ProviderStatus(
            provider.name,
            provider.priority,
            available=True,
            reason=None,
            instruction_set=provider.instruction_set(),
            encodings=tuple(kind.name for kind in encodings() if _takes_matmul(provider, kind)),
            builds=dict(provider.builds()),
            compiler=provider.compiler(),
        )


_lock = threading.RLock()
_installed: Registry | None = None


def registry() -> Registry:
    """The installed providers. They are discovered on the first call."""
    global _installed
    with _lock:
        if _installed is None:
            _installed = Registry(discover())
        return _installed
