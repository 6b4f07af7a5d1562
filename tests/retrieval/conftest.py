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
            try:
                model = stack.enter_context(skainet.load(source, threads=1, **options))
            except skainet.SourceError as error:
                needs.missing(f"{source} ({error})")
            assert {binding.provider for binding in model.bindings} == {"native"}
            return model

        yield loaded


@pytest.fixture
def both_forms(load, tmp_path):
    """A saved model as it is, and after `convert`."""
    return lambda folder: [load(folder), load(skainet.convert(folder, tmp_path / "model.gguf"))]
