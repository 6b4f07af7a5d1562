"""What holds for every command: help, failures and what may reach a terminal."""

import json
import subprocess
import sys

import click
import pytest

import skainet
from cli import reference
from runtime import synthetic
from skainet_cli.main import main
from skainet_cli.terminal import printable

COMMANDS = main.list_commands(click.Context(main))
HOSTILE = "a\x1b]0;title\x07b\x9b2J\x7f[bold]c"


def test_the_reference_is_current():
    assert reference.PAGE.read_text(encoding="utf-8") == reference.render(), reference.__doc__


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_an_example(skainet_command, name):
    assert f"skainet {name}" in skainet_command(name, "--help").stdout.partition("Example")[2]


def test_each_option_of_load_is_a_flag():
    run = main.get_command(click.Context(main), "run")
    flags = {option.name for option in run.params}
    assert set(skainet.LoadOptions.__annotations__) - flags == {"trace"}  # `decode` has --trace


@pytest.mark.parametrize("call", [skainet.load, skainet.plan])
def test_a_misspelt_option_of_load_is_named(call):
    with pytest.raises(skainet.ArgumentError, match="'contex'; did you mean 'context'"):
        call("nowhere.gguf", contex=None)


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "skainet_cli", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"numpy", "rich", "asyncio", "pydantic"}
    assert all(f"\n  {name} " in result.stdout for name in COMMANDS)


@pytest.mark.parametrize(
    "command",
    ["run {} hi", "chat {}", "inspect {}", "bench {}", "race {}", "plan {}", "decode {}",
     "embed {} hi", "perplexity {} -", "convert {} {}.out.gguf"],
)  # fmt: skip
@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "does not exist"), (b"<html>", "HTML"), (b"GGUF\3\0\0\0", "trunc")],
)
def test_a_bad_model_is_one_sentence(skainet_command, tmp_path, command, content, cause):
    path = tmp_path / "model.gguf"
    if content:
        path.write_bytes(content)
    result = skainet_command(*(word.format(path) for word in command.split()), stdin="hi", status=1)
    (sentence,) = result.stderr.splitlines()
    assert cause in sentence
    assert result.stdout == ""


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--context=0"], "context"),
        (["--context=4"], "context"),
        (["--temperature=nan"], "temperature"),
        (["--backend=absent"], "absent"),
        (["--regex=("], "unclosed group"),
        (["--system=Be brief."], "template"),
    ],
)
def test_a_bad_option_is_named(skainet_command, tiny, options, cause):
    result = skainet_command("run", tiny, "one two three four five", *options, status=1)
    assert cause in result.stderr.splitlines()[-1].partition("Error: ")[2]


def test_a_slow_backend_is_one_line_of_warning(skainet_command, tiny, monkeypatch):
    monkeypatch.setattr("skainet.backends.Registry.best_available", lambda self: self.find("numpy"))
    result = skainet_command("run", tiny, "hi", "--raw", "-n1")
    (warning,) = (line for line in result.stderr.splitlines() if "slow" in line)
    assert click.unstyle(warning).startswith("Warning: ")


def test_control_characters_are_spelled_out():
    assert printable("a\x1b[0m\x9b\r\n\tü") == "a\\x1b[0m\\x9b\n\tü"


def test_a_files_text_cannot_reach_the_terminal(skainet_command, tmp_path):
    path = synthetic.write(tmp_path / "model.gguf", name=HOSTILE)
    table, report = (skainet_command("inspect", path, *flag).stdout for flag in ([], ["--json"]))
    assert r"a\x1b]0;title\x07b\x9b2J\x7f[bold]c" in table
    assert json.loads(report)["metadata"]["general.name"] == HOSTILE
    assert (table + report).replace("\n", "").isprintable()


def test_a_models_output_cannot_reach_the_terminal(skainet_command, tiny):
    arguments = "run", tiny, "hi", "--raw", r"--regex=\x1b\[2J\x07"
    assert skainet_command(*arguments).stdout == "\\x1b[2J\\x07\n"
    assert json.loads(skainet_command(*arguments, "--json").stdout)["text"] == "\x1b[2J\x07"


def test_a_name_in_an_error_cannot_reach_the_terminal(skainet_command):
    assert skainet_command("plan", f"./{HOSTILE}\n.gguf", status=1).stderr.strip().isprintable()
