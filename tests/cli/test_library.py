"""`pull`, `list`, `rm` and shell completion, on a cache of the test's own."""

import json
import shutil

import pytest
from click.testing import CliRunner
from huggingface_hub import constants

from formats import samples
from skainet_cli.main import main
from tiny import idefics3

NAMES = ["owner/folder", "owner/ggufs:F16", "owner/ggufs:Q8_0"]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """As another client would have filled it, on a system without symbolic links."""
    folder = tmp_path / "cache"
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(folder))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.chdir(tmp_path)
    first, second, third = (
        folder / f"models--owner--{name}" / "snapshots" / ("a" * 40)
        for name in ("folder", "ggufs", "unsupported")
    )
    samples.write_folder(first)
    second.mkdir(parents=True)
    for name in ("m-F16.gguf", "m-Q8_0.gguf"):
        samples.write_gguf(second / name)
    samples.write_json(samples.write_folder(third) / "config.json", {"model_type": "whisper"})
    return folder


@pytest.fixture
def listed(skainet_command):
    return lambda: [each["name"] for each in json.loads(skainet_command("list", "--json").stdout)]


def test_list_shows_the_models_that_run(skainet_command, listed):
    assert listed() == NAMES
    rows = skainet_command("list").stdout.splitlines()[2:]
    assert [row.split()[:3] for row in rows] == [[name, "generate", "F32"] for name in NAMES]
    skainet_command("run", NAMES[1], "a", "-n1")


def test_list_says_which_models_see(skainet_command, cache):
    shutil.copytree(idefics3.model()[0], cache / "models--owner--sees" / "snapshots" / ("a" * 40))
    rows = skainet_command("list").stdout.splitlines()
    assert [row.split()[0] for row in rows if "vision" in row] == ["owner/sees"]


def test_list_without_a_cache(skainet_command, listed, cache):
    cache.rename("elsewhere")
    assert listed() == []
    assert "skainet pull" in skainet_command("list").stderr


def test_pull_offline_keeps_what_is_cached(skainet_command):
    assert skainet_command("pull", "owner/ggufs:q8_0").stdout.startswith(NAMES[2])
    assert "cannot be reached" in skainet_command("pull", "owner/other", status=1).stderr


@pytest.mark.parametrize("answer", ["n\n", "\n", ""])
def test_rm_keeps_a_model_unless_told_yes(skainet_command, listed, answer):
    asked = skainet_command("rm", NAMES[1], stdin=answer, status=1).stderr
    assert f"Remove {NAMES[1]}, which frees 150 kB?" in asked
    assert listed() == NAMES


def test_rm_removes_what_is_named_and_no_more(skainet_command, listed):
    assert "freed 150 kB" in skainet_command("rm", NAMES[1], stdin="y\n").stdout
    assert listed() == [NAMES[0], NAMES[2]]
    skainet_command("rm", "--yes", "owner/ggufs", "owner/unsupported")
    assert listed() == NAMES[:1]


@pytest.mark.parametrize(
    ("words", "offered"),
    [
        ("skainet pu", ["plain,pull"]),
        ("skainet run m --temp", ["plain,--temperature"]),
        ("skainet rm owner/g", [f"plain,{name}" for name in NAMES[1:]]),
        ("skainet run owner/f", ["plain,owner/folder"]),
        ("skainet run ./m", ["file,./m"]),
    ],
)
def test_the_shell_is_offered_commands_options_and_models(words, offered):
    asking = {"COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
    env = asking | {"_SKAINET_COMPLETE": "bash_complete"}
    assert CliRunner().invoke(main, env=env, prog_name="skainet").stdout.split() == offered


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_the_script_calls_the_command_back(skainet_command, shell):
    assert f"_SKAINET_COMPLETE={shell}_complete" in skainet_command("completion", shell).stdout
