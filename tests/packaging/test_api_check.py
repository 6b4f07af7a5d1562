"""CI's check of the public API, on a copy of the core with planted changes."""

import shutil
import subprocess
import sys

import pytest

import needs
from backends.toolchains import run

pytestmark = pytest.mark.toolchain


def git(repository, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    return run(needs.program("git"), *identity, *arguments, cwd=repository)


@pytest.fixture
def repository(tmp_path):
    """A repository without tags, whose one commit is the release."""
    needs.module("griffe")
    folder = tmp_path / "repository"
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(needs.ROOT / "skainet-core/src", folder / "skainet-core/src", ignore=ignored)
    (folder / "CHANGELOG.md").write_text("# Changelog\n")
    shutil.copytree(needs.ROOT / "docs", folder / "docs", ignore=shutil.ignore_patterns("*.png"))
    for command in (["init"], ["add", "."], ["commit", "-m", "Release"]):
        git(folder, *command)
    (folder / ".ci").mkdir()
    (folder / ".ci/release").write_text(git(folder, "rev-parse", "HEAD^{tree}"))
    return folder


def change(repository, file, old, new):
    path = repository / "skainet-core/src/skainet" / file
    assert old in path.read_text("utf-8")
    path.write_text(path.read_text("utf-8").replace(old, new), "utf-8")


def check(repository):
    command = [sys.executable, needs.ROOT / ".ci/check_api.py"]
    return subprocess.run(command, cwd=repository, capture_output=True, text=True)


BREAKS = {
    "choose": ("api/model.py", "def choose(", "def pick("),
    "rerank": ("api/model.py", "top_n: ", "best: "),
    "quantize": ("assembly/options.py", "    quantize: str | None\n", ""),
    "matmul": ("__init__.pyi", "from .api.matmul import matmul as matmul\n", ""),
    "takes": ("backends/provider.py", "def takes(", "def accepts("),
    "Rope": ("graph/ops.py", "class Rope(", "class Rotate("),
    "gated_mlp": ("architectures/blocks.py", "def gated_mlp(", "def glu("),
    "mamba2": ("architectures/mamba.py", "def mamba2(", "def mixer("),
}


def test_unannounced_breaks_fail(repository):
    gains, steps = "`matmul` is faster.", "`Other.choose`, `quantize` and `model.rerank` differ."
    (repository / "CHANGELOG.md").write_text(f"## New\n{gains}\n## Upgrading\n{steps}\n")
    for planted in BREAKS.values():
        change(repository, *planted)
    done = check(repository)
    assert done.returncode == 1
    assert [name for name in BREAKS if f".{name}: " not in done.stderr] == []


def test_announced_and_private_changes_pass_after_the_history_is_rewritten(repository):
    git(repository, "commit", "--amend", "-m", "The release, reworded")
    steps = "`Model.choose` is `Model.pick`.\n`model.rerank` takes `best` for `top_n`.\n"
    (repository / "CHANGELOG.md").write_text(f"## Upgrading\n{steps}")
    change(repository, *BREAKS["choose"])
    change(repository, *BREAKS["rerank"])
    change(repository, "runtime/slab.py", "def place(", "def put(")
    done = check(repository)
    assert done.returncode == 0, done.stderr


def test_a_shallow_clone_fails_and_says_why(repository, tmp_path):
    git(repository, "add", ".")
    git(repository, "commit", "-m", "Name the release")
    git(tmp_path, "clone", "--depth=1", repository.as_uri(), "shallow")
    done = check(tmp_path / "shallow")
    assert done.returncode == 1
    assert "git fetch --unshallow" in done.stderr
