import contextlib

import pytest

import needs
import skainet
from skainet.backends import registry


@pytest.fixture
def load():
    """Load a model wholly on `native`, until the test ends."""
    if "native" not in registry().available_names():
        needs.missing("the backend native")
    with contextlib.ExitStack() as stack:

        def loaded(source, **options):
            model = stack.enter_context(needs.model(source, threads=1, **options))
            assert {binding.provider for binding in model.bindings} == {"native"}
            return model

        yield loaded


@pytest.fixture
def both_forms(load, tmp_path):
    """A saved model as it is, and after `convert`."""
    return lambda folder: [load(folder), load(skainet.convert(folder, tmp_path / "model.gguf"))]
