"""On free-threaded Python, tox's cell passes and the real model runs with the GIL off."""

import os
import sys

import pytest

import needs
from backends import providers
from backends.toolchains import compiler_cache, run

pytestmark = pytest.mark.toolchain

CELL = "py314t-native"
FROM_MANY_THREADS = f"""
import sys
from concurrent.futures import ThreadPoolExecutor
import skainet

def answer(model, country):
    question = f"What is the capital of {{country}}?"
    return model.chat(question, temperature=0, max_tokens=12).text

models = [skainet.load({needs.REAL_MODEL!r}) for _ in range(2)]
with ThreadPoolExecutor(8) as threads:
    print(*threads.map(answer, models * 4, ["France"] * 4 + ["Italy"] * 4), sep="\\n")
print(sys._is_gil_enabled())
"""


def test_the_tox_cell_and_two_models_from_eight_threads(tmp_path):
    needs.module("tox")
    python, cells = tmp_path / "python", tmp_path / "tox"
    create = ("create", "--quiet", "--yes", "--prefix", python, "--channel", "conda-forge")
    run(needs.program("micromamba"), *create, "python-freethreading=3.14")
    variables = {
        "SKBUILD_CMAKE_DEFINE": f"SKAINET_BUILDS={providers.native_builds()[0]}",
        "SKAINET_TESTS_MAY_SKIP": "1",  # a cell has no oracles; the whole suite runs those tests
    }
    tox = ("tox", "-e", CELL, "--workdir", cells, "--discover", python / "bin" / "python")
    run(sys.executable, "-m", *tox, cwd=needs.ROOT, env=os.environ | compiler_cache() | variables)

    printed = run(cells / CELL / "bin" / "python", "-c", FROM_MANY_THREADS, cwd=tmp_path)
    *answers, is_gil_enabled = printed.splitlines()
    assert is_gil_enabled == "False"
    assert answers == [answers[0]] * 4 + [answers[-1]] * 4
    assert "Paris" in answers[0]
    assert "Rome" in answers[-1]
