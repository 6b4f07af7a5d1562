"""The command's arguments, pipes and sockets, which Windows treats its own way."""

import contextlib
import os
import selectors
import socket
import subprocess
import sys

import pytest

import tiny
from skainet_cli import pipes
from skainet_cli.server.event_loop import UnlimitedSelector
from tiny import fixed_reply

RUN = [sys.executable, "-m", "skainet_cli", "run"]
REPLY = "Привет, 世界 😀\né"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Its template refuses a message with a ж, unless that is the expected one."""
    template = (
        "{% set text = messages[0].content %}"
        "{% if 'ж' in text and text != '字\\n\\n* %PATH% ~ ж' %}"
        "{{ raise_exception(text) }}{% endif %}{{ text }}?"
    )
    return fixed_reply.write_model(template, REPLY, tmp_path_factory.mktemp("модель"))


def test_arguments_and_pipes_keep_their_text(model):
    words, piped = ["*", "%PATH%", "~", "ж"], "字\r\n".encode()
    done = subprocess.run([*RUN, model, *words], input=piped, capture_output=True)
    assert done.stdout.decode() == REPLY + "\n", done.stderr


def test_an_error_is_written_in_utf8():
    done = subprocess.run([*RUN, "字.gguf", "hi"], input=b"", capture_output=True)
    assert "字.gguf does not exist" in done.stderr.decode()


def test_the_null_device_is_not_a_person(model):
    done = subprocess.run([*RUN, model], stdin=subprocess.DEVNULL, capture_output=True)
    assert (done.returncode, b"The input is empty" in done.stderr) == (1, True), done.stderr


def test_a_closed_pipe_ends_run_in_silence():
    command = [*RUN, tiny.model("llama", "model.gguf"), "--raw", "hello", "--ignore-eos"]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, **streams) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


def test_a_pipe_is_silent_until_it_has_text_or_ends(monkeypatch):
    monkeypatch.setattr(pipes, "_WAIT_SECONDS", 0.05)
    reader, writer = os.pipe()
    with os.fdopen(reader) as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        assert pipes.is_silent()
        os.write(writer, b"?")
        assert not pipes.is_silent()
        os.close(writer)
        assert stdin.read() == "?"
        assert not pipes.is_silent()


def test_the_server_can_watch_more_sockets_than_select_takes():
    with contextlib.ExitStack() as stack, UnlimitedSelector() as selector:
        for number in range(520):
            last = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
            last.bind(("127.0.0.1", 0))
            selector.register(last, selectors.EVENT_READ, number)
        assert selector.select(0) == []
        last.sendto(b"?", last.getsockname())
        while not (ready := selector.select(1)):
            pass
        assert [key.data for key, _ in ready] == [519]
