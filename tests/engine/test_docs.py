"""Runs the Python blocks of each page of the manual, in order, as one program.

A block is left out if the line before it is `<!-- not run: the reason -->`.
"""

import os
import re
import subprocess
import sys

import pytest

import needs

BLOCK = re.compile(r"^(<!-- not run: [^\n]+ -->\n+)?```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def program_of(page):
    """The blocks at their own line numbers, so that a traceback points into the page."""
    text, program = page.read_text(encoding="utf-8"), ""
    for block in BLOCK.finditer(text):
        if not block[1]:
            program += "\n" * (text.count("\n", 0, block.start(2)) - program.count("\n")) + block[2]
    return program


PAGES = [*needs.ROOT.glob("README.md"), *sorted(needs.ROOT.glob("docs/**/*.md"))]


@pytest.mark.parametrize("page", [p for p in PAGES if program_of(p)], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, request, monkeypatch):
    program = program_of(page)
    if needs.REAL_MODEL in program:
        request.getfixturevalue("real_model")
    if needs.SEEING_MODEL in program:
        request.getfixturevalue("seeing_model")
    script = tmp_path / "examples.py"
    script.write_text(program, encoding="utf-8")
    examples = os.pathsep.join(map(str, needs.ROOT.glob("examples/*")))
    monkeypatch.setenv("PYTHONPATH", examples, prepend=os.pathsep)
    command = [sys.executable, "-X", "utf8", script]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8", timeout=600)
    assert done.returncode == 0, done.stderr
