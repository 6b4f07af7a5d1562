"""The last release, taken from this clone's history as .ci/release names it."""

import os
import subprocess
import sys

import pytest

import needs
from backends.toolchains import run


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """A folder with the release's files."""
    tree = (needs.ROOT / ".ci" / "release").read_text(encoding="utf-8").split()[-1]
    command = [needs.program("git"), "archive", tree]
    archive = subprocess.run(command, cwd=needs.ROOT, capture_output=True)
    if archive.returncode:
        needs.missing("a clone with the release's commit; try `git fetch --unshallow`")
    folder = tmp_path_factory.mktemp("release")
    subprocess.run([needs.program("tar"), "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


@pytest.fixture(scope="session")
def released_python(release):
    """Runs Python on the release's code, with its `numpy` provider, which needs no compiler."""
    sources = os.pathsep.join(map(str, release.glob("skainet-*/src")))

    def python(*arguments, **variables):
        variables |= {"PYTHONPATH": sources, "SKAINET_BACKEND": "numpy"}
        return run(sys.executable, *arguments, env=os.environ | variables)

    assert str(release) in python("-c", "import skainet, skainet_cli; print(skainet_cli, skainet)")
    return python
