"""Reads the examples in a manual's pages, and runs those in Python."""

import os
import re
import subprocess
import sys

import needs

_BLOCK = re.compile(r"(?ms)^(<!-- not run: [^\n]+ -->\n+)?```python\n(.*?)^```")


def pages_of(root):
    return [root / "README.md", *sorted(root.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"))


def program_of(page):
    """The Python blocks at their own line numbers, so that a traceback points into the page.

    A block is left out if the line before it is `<!-- not run: the reason -->`.
    """
    text, program = page.read_text(encoding="utf-8"), ""
    for block in _BLOCK.finditer(text):
        if not block[1]:
            program += "\n" * (text.count("\n", 0, block.start(2)) - program.count("\n")) + block[2]
    return program


def run_examples(page, root, request):
    """Runs a page's Python as one program, with the example plugins of `root` importable."""
    program, folder = program_of(page), request.getfixturevalue("tmp_path")
    if needs.REAL_MODEL in program:
        request.getfixturevalue("real_model")
    if needs.SEEING_MODEL in program:
        request.getfixturevalue("seeing_model")
    (folder / "examples.py").write_text(program, encoding="utf-8")
    plugins = os.pathsep.join(map(str, root.glob("examples/*")))
    request.getfixturevalue("monkeypatch").setenv("PYTHONPATH", plugins, prepend=os.pathsep)
    command = [sys.executable, "-X", "utf8", "examples.py"]
    return subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8", timeout=600)
