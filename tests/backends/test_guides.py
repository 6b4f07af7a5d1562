"""The guide to writing a backend shows the example plugin as it is."""

import needs
from manual.pages import blocks

GUIDE = needs.ROOT / "docs" / "writing-a-backend.md"


def test_the_guide_shows_the_example_plugin_as_it_is():
    folder = needs.ROOT / "examples" / "skainet-backend-example"
    files = [folder / "skainet_backend_example.py", folder / "test_example.py"]
    assert blocks(GUIDE, "python") == [file.read_text() for file in files]
    (entry_point,) = blocks(GUIDE, "toml")
    assert entry_point in (folder / "pyproject.toml").read_text()
