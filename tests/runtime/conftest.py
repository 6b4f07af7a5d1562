import pytest

from runtime import synthetic


@pytest.fixture(scope="session")
def synthetic_model(tmp_path_factory):
    return synthetic.write(tmp_path_factory.mktemp("synthetic") / "synthetic.gguf")
