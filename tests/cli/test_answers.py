"""`run` and `chat` on the real model, and as processes with terminals, pipes and signals."""

import json
import os
import signal
import subprocess
import sys

import pytest

import needs
import skainet
from cli.terminal import Terminal

SKAINET = [sys.executable, "-m", "skainet_cli"]
GREEDY = needs.REAL_MODEL, "--temperature=0", "-n24"
QUESTION = "What is the capital of France?"
ENDLESS = "--ignore-eos", "-n8000"

pytestmark = pytest.mark.usefixtures("real_model")  # which downloads it, or skips
posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and pseudo-terminals")


def test_the_answer_goes_to_stdout_and_timings_to_stderr():
    result = subprocess.run(
        [*SKAINET, "run", *GREEDY, QUESTION], capture_output=True, text=True, check=True
    )
    assert result.stdout == "The capital of France is Paris.\n"
    assert "native" in result.stderr
    assert "\x1b" not in result.stderr


@pytest.mark.parametrize(("no_color", "is_dim"), [("", True), ("1", False)])
def test_no_color_is_heeded(skainet_command, tiny, monkeypatch, no_color, is_dim):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("NO_COLOR", no_color)
    assert ("\x1b[2m" in skainet_command("run", tiny, "a", "-n1").stderr) == is_dim


def test_the_prompt_and_options_reach_the_model(skainet_command, real_model):
    messages = [{"role": "system", "content": "Be a pirate."}, {"role": "user", "content": "A\nB"}]
    chatted = real_model.chat(messages, seed=3, top_k=20, max_tokens=12)
    continued = real_model.generate("1, 2, 3,", temperature=0, stop=["7", "6"])
    arguments = "run", needs.REAL_MODEL, "--system=Be a pirate.", "--seed=3", "--top-k=20", "-n12"
    report = json.loads(skainet_command(*arguments, "--json", stdin="\ufeffA\r\nB\r\n \n").stdout)
    assert report["tokens"] == chatted.tokens
    assert report["usage"]["prompt_tokens"] == chatted.usage.prompt_tokens
    raw = skainet_command("run", *GREEDY, "1, 2, 3,", "--raw", "--stop=7", "--stop=6")
    assert raw.stdout == continued.text + "\n"


def test_a_schema_from_a_file_is_followed(skainet_command, tiny, tmp_path):
    schema = tmp_path / "schema.json"
    schema.write_text(json.dumps({"enum": ["left", "right"]}), encoding="utf-8-sig")
    answer = skainet_command("run", tiny, "Which way?", "--json-schema", schema).stdout
    assert json.loads(answer) in ("left", "right")
    schema.write_text("{")
    assert "JSON" in skainet_command("run", tiny, "?", "--json-schema", schema, status=2).stderr


@pytest.mark.parametrize(("arguments", "stdin"), [([""], None), ([], ""), (["-"], "\n")])
def test_an_empty_prompt_is_refused(skainet_command, tiny, arguments, stdin):
    assert "empty" in skainet_command("run", tiny, *arguments, stdin=stdin, status=1).stderr


def test_chat_remembers_until_it_is_cleared(skainet_command):
    turns = (
        "I am Tomasz.\n\n/help\nWhat is my name?\n/clear\nWhat is my name?\n/exit\nNever sent.\n"
    )
    _, remembered, forgotten = skainet_command(
        "chat", *GREEDY, "--stop=\n", stdin=turns
    ).stdout.splitlines()
    assert "Tomasz" in remembered
    assert "Tomasz" not in forgotten


def test_chat_needs_a_template(skainet_command, tiny):
    assert "template" in skainet_command("chat", tiny, stdin="", status=1).stderr


def test_decode_finds_the_real_models_memory_flat_and_as_planned():
    command = [*SKAINET, "decode", needs.REAL_MODEL, "-n100", "-c512", "--json"]
    figures = json.loads(subprocess.check_output(command))
    last = figures["rss_at_last_step_bytes"]
    assert last == pytest.approx(figures["rss_at_warm_step_bytes"], rel=0.01)
    assert figures["plan_total_bytes"] == pytest.approx(last, rel=0.1)
    assert figures["allocations_per_step"] == figures["adapters_per_step"] == 0
    weights = skainet.inspect(needs.REAL_MODEL).nbytes
    assert figures["packed_bytes_per_step"] == pytest.approx(weights, rel=0.01)


def start(*arguments, **streams):
    return subprocess.Popen([*SKAINET, *arguments], **streams)


@pytest.fixture
def answering():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with start("run", needs.REAL_MODEL, "Tell a story.", *ENDLESS, **pipes) as process:
        process.stdout.read(1)
        yield process
        process.kill()


@posix
def test_ctrl_c_ends_run_without_a_traceback(answering):
    answering.send_signal(signal.SIGINT)
    assert answering.wait(30) == 130
    assert answering.stderr.read().strip() == b"Interrupted."


@posix
def test_a_closed_pipe_ends_run_in_silence(answering):
    answering.stdout.close()
    answering.wait(30)
    assert answering.stderr.read() == b""


@posix
def test_ctrl_c_stops_an_answer_but_not_the_chat():
    ours, theirs = os.openpty()
    terminal, streams = Terminal(ours), dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with start("chat", needs.REAL_MODEL, "--temperature=0", *ENDLESS, **streams) as process:
        try:
            for typed, answer in (
                (QUESTION, "Paris"),
                ('"""And what is\nthat of Italy?"""', "Rome"),
            ):
                terminal.expect("> ")
                terminal.type(typed + "\n")
                terminal.expect(answer)
                process.send_signal(signal.SIGINT)
                terminal.expect("[stopped]")
            terminal.expect("> ")
            terminal.type("/exit\n")
            assert process.wait(30) == 0
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)


@posix
def test_the_chart_of_race_fits_a_narrow_terminal():
    ours, theirs = os.openpty()
    arguments = "race", "--encoding=F32", "--backend=numpy"
    with start(*arguments, stdout=theirs, env=os.environ | {"COLUMNS": "40"}) as process:
        assert process.wait(60) == 0
    lines = os.read(ours, 4096).decode().splitlines()
    os.close(ours)
    os.close(theirs)
    assert {len(line) for line in lines if "1.0x" in line} == {40}
