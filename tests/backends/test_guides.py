"""The code in the pages on backends is code that runs."""

import re

import needs


def blocks(page, language):
    text = (needs.ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def test_the_guide_shows_the_example_plugin_as_it_is():
    folder = needs.ROOT / "examples" / "skainet-backend-example"
    files = [folder / "skainet_backend_example.py", folder / "test_example.py"]
    assert blocks("writing-a-backend.md", "python") == [file.read_text() for file in files]
    (entry_point,) = blocks("writing-a-backend.md", "toml")
    assert entry_point in (folder / "pyproject.toml").read_text()


def test_the_matmul_example_runs():
    (example,) = blocks("backends.md", "python")
    exec(example, {})
