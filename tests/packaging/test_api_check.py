"""CI's check of the public API, on a copy of the core with planted changes."""

import shutil
import subprocess
import sys

import pytest

import needs


@pytest.fixture
def repository(tmp_path):
    needs.module("griffe")
    git = needs.program("git")
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(needs.ROOT / "skainet-core/src", tmp_path / "skainet-core/src", ignore=ignored)
    (tmp_path / "CHANGELOG.md").write_text("# Changelog\n")
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in (["init"], ["add", "."], ["commit", "-m", "Release"], ["tag", "v1"]):
        subprocess.run([git, *identity, *command], cwd=tmp_path, check=True, capture_output=True)
    return tmp_path


def check_after(repository, file, old, new):
    path = repository / "skainet-core/src/skainet" / file
    assert old in path.read_text("utf-8")
    path.write_text(path.read_text("utf-8").replace(old, new), "utf-8")
    command = [sys.executable, needs.ROOT / ".ci/check_api.py"]
    return subprocess.run(command, cwd=repository, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("file", "old", "new", "name"),
    [
        ("api/model.py", "def choose(", "def pick(", "choose"),
        ("assembly/options.py", "    quantize: str | None\n", "", "quantize"),
        ("__init__.pyi", "from .api.matmul import matmul as matmul\n", "", "matmul"),
    ],
)
def test_an_unannounced_break_fails(repository, file, old, new, name):
    (repository / "CHANGELOG.md").write_text("`Other.choose` and `quantize` have changed.\n")
    done = check_after(repository, file, old, new)
    assert done.returncode == 1
    assert f".{name}: " in done.stderr


def test_an_announced_break_passes(repository):
    (repository / "CHANGELOG.md").write_text("# Changelog\n\n`Model.choose` is now `Model.pick`.\n")
    assert check_after(repository, "api/model.py", "def choose(", "def pick(").returncode == 0


def test_a_change_behind_the_public_names_passes(repository):
    assert check_after(repository, "runtime/slab.py", "def place(", "def put(").returncode == 0
