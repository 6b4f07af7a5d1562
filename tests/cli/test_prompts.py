"""What `run` and `chat` make of words, pipes and slash commands."""

import json
import os
import subprocess
import sys
from pathlib import Path

import click
import pytest

import skainet
from skainet_cli import answers, pipes
from skainet_cli.main import main
from tiny import fixed_reply


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return str(fixed_reply.write_model("qwen2", "Hello", tmp_path_factory.mktemp("model")))


@pytest.fixture
def sent(monkeypatch):
    """The texts of each conversation that reaches the model."""
    conversations, stream_chat = [], skainet.Model.stream_chat

    def spy(self, messages, **options):
        conversations.append([message["content"] for message in messages])
        return stream_chat(self, messages, **options)

    monkeypatch.setattr(skainet.Model, "stream_chat", spy)
    return conversations


@pytest.mark.parametrize(
    ("words", "stdin", "prompt"),
    [
        (["What", "is", "5", "-", "3?"], "", "What is 5 - 3?"),
        (["Sum up."], "één\r\ntwo\r\n", "één\ntwo\n\nSum up."),
        (["-", "Sum", "up."], "één\n".encode("utf-16"), "één\n\nSum up."),
        (["-"], "notes\n", "notes"),
    ],
)
def test_piped_text_and_words_are_joined(skainet_command, model, sent, words, stdin, prompt):
    skainet_command("run", model, *words, stdin=stdin)
    assert sent == [[prompt]]


ON_LINUX = pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells who feeds a pipe")


@ON_LINUX
def test_a_stdin_that_is_only_left_open_is_given_up(model, sent, monkeypatch, capsys):
    monkeypatch.setattr(pipes, "_WAIT_SECONDS", 0.01)
    reader, writer = os.pipe()
    with os.fdopen(reader) as stdin, os.fdopen(writer, "w"):
        monkeypatch.setattr(sys, "stdin", stdin)
        main(["run", model, "Hi"], standalone_mode=False)
    assert sent == [["Hi"]]
    assert "Nothing has come on stdin" in capsys.readouterr().err


@ON_LINUX
def test_text_that_comes_after_stdin_is_given_up_fails_the_run(model, monkeypatch):
    monkeypatch.setattr(pipes, "_WAIT_SECONDS", 0.01)
    reader, writer = os.pipe()
    monkeypatch.setattr(answers, "note_timings", lambda *_: os.write(writer, b"notes"))
    with os.fdopen(reader) as stdin, os.fdopen(writer, "w"):
        monkeypatch.setattr(sys, "stdin", stdin)
        with pytest.raises(click.ClickException, match="came late"):
            main(["run", model, "Hi"], standalone_mode=False)


@pytest.mark.skipif(os.name != "posix", reason="needs sh")
@pytest.mark.parametrize("processes", ["/proc", "/absent-as-on-macos"])
def test_a_slow_command_is_waited_for(model, sent, monkeypatch, processes):
    monkeypatch.setattr(pipes, "_WAIT_SECONDS", 0.01)
    monkeypatch.setattr(pipes, "_PROCESSES", Path(processes))
    with subprocess.Popen(
        ["sh", "-c", "sleep 0.5; echo notes"], stdout=subprocess.PIPE, text=True
    ) as slow:
        monkeypatch.setattr(sys, "stdin", slow.stdout)
        main(["run", model, "Hi"], standalone_mode=False)
    assert sent == [["notes\n\nHi"]]


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_run_with_no_prompt_on_a_terminal_chats(model, sent, monkeypatch):
    ours, theirs = os.openpty()
    with os.fdopen(ours, "wb", buffering=0) as keyboard, os.fdopen(theirs) as stdin:
        keyboard.write(b'/system """Be\nbrief."""\nHi\n"""/clear"""\n/exit\n')
        monkeypatch.setattr(sys, "stdin", stdin)
        main(["run", model], standalone_mode=False)
    assert sent[-1] == ["Be\nbrief.", "Hi", "Hello", "/clear"]


def test_commands_are_obeyed_and_never_sent(skainet_command, model, sent):
    lines = ["A", "/system Be brief.", "/claer", "/help", "/usr/bin is?", "/clear", "B"]
    notes = skainet_command("chat", model, "--system=Old.", stdin="\n".join(lines)).stderr
    assert sent[1:] == [
        ["Old.", "A"],
        ["Be brief.", "A", "Hello", "/usr/bin is?"],
        ["Be brief.", "B"],
    ]
    assert "/claer is unknown" in notes
    assert "/save [FILE]" in notes


def test_save_writes_messages_but_over_no_other_file(skainet_command, model, tmp_path):
    path = tmp_path / "my chat.json"
    skainet_command("chat", model, stdin=f"/save {path}\nÉén\n/save {path}\n")
    saved = [{"role": "user", "content": "Één"}, {"role": "assistant", "content": "Hello"}]
    assert json.loads(path.read_bytes()) == saved
    assert "exists" in skainet_command("chat", model, stdin=f"/save {path}", status=1).stderr
    assert json.loads(path.read_bytes()) == saved
