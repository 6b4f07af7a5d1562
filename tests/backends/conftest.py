import importlib

import pytest

from skainet.backends import Registry


@pytest.fixture
def only(monkeypatch):
    """Call it with providers, which are then the only ones installed."""
    for name in ("SKAINET_BACKEND", "SKAINET_STRICT"):
        monkeypatch.delenv(name, raising=False)

    def install(*providers):
        module = importlib.import_module("skainet.backends.registry")
        monkeypatch.setattr(module, "_installed", Registry(providers))

    return install
