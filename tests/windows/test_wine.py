"""The product under Wine: CPython and wheels for Windows, and the cross-compiled module."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path
from subprocess import DEVNULL, PIPE

import pytest

import needs
import tiny
from backends import providers
from backends.toolchains import run
from cli.terminal import Terminal
from jobs.running import records_in
from tiny import fixed_reply
from windows import wine

pytestmark = [
    pytest.mark.windows,
    pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's Wine"),
]

QUESTION = [{"role": "user", "content": "What is the capital of France? Answer at length."}]
GREEDY = {"temperature": 0, "max_tokens": 24}
TINY = wine.path(tiny.model("llama", "model.gguf"))


@pytest.fixture(scope="module", autouse=True)
def booted():
    with wine.booted():
        yield


def python(*arguments):
    options = {"env": wine.environment(), "cwd": needs.ROOT, "stdin": DEVNULL}
    return run(*wine.python(*arguments), encoding="cp1252", errors="replace", **options)


def passes(*arguments):
    """Run pytest under Wine, where no test may skip."""
    report = python("-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", *arguments)
    assert "skipped" not in report.splitlines()[-1], report


@contextlib.contextmanager
def started(*arguments, **streams):
    """A `skainet` command. Wine turns a SIGINT into Ctrl-C."""
    with subprocess.Popen(
        wine.python("-m", "skainet_cli", *arguments),
        env=wine.environment(),
        **{"stdin": DEVNULL, "stdout": PIPE, "stderr": PIPE} | streams,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def test_each_build_runs_where_linux_says_that_the_cpu_can():
    flags = Path("/proc/cpuinfo").read_text().split()
    found = python("-c", "import skainet_backend_native as n; print(*n.usable_builds())").split()
    assert found == ["avx512-bf16"] * ("avx512_bf16" in flags) + ["avx2-fma"]


def test_conformance_and_the_pool():
    passes("-k", "native", "tests/backends/test_conformance.py", "tests/backends/test_pool.py")


def test_what_differs_on_windows():
    passes("tests/windows/inside")


def test_the_hubs_cache_without_symbolic_links():
    # Two tests count on files with the same bytes being one, which takes links.
    linked = "each_spelling_pulls or removing_one_gguf"
    passes("-k", f"not ({linked})", "tests/cli/test_library.py", "tests/formats/test_hub.py")


@pytest.mark.usefixtures("real_model")  # which downloads it
def test_the_real_model_writes_the_tokens_that_it_writes_on_linux(monkeypatch):
    script = (
        f"import skainet; model = skainet.load({needs.REAL_MODEL!r}, backend='native'); "
        f"print(list(model.chat({QUESTION!r}, **{GREEDY!r}).tokens))"
    )
    isa = next(build for build in providers.native_builds() if build in wine.BUILDS)
    monkeypatch.setenv("SKAINET_ISA", isa)
    tokens = json.loads(python("-c", script))
    assert len(tokens) > 5
    assert tokens == json.loads(run(sys.executable, "-c", script))


@pytest.mark.usefixtures("real_model")
def test_the_server_answers_the_official_client_and_ends_at_ctrl_c():
    openai = needs.module("openai")
    with started("serve", needs.REAL_MODEL, "--port", 0) as server:
        url = next(filter(None, (re.search(rb"http://[\d.:]+", line) for line in server.stderr)))
        with openai.OpenAI(base_url=f"{url[0].decode()}/v1", api_key="unused") as client:
            request = {"model": needs.REAL_MODEL, "messages": QUESTION, **GREEDY}
            answer = client.chat.completions.create(**request).choices[0].message.content
            chunks = client.chat.completions.create(**request, stream=True)
            assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == answer
        assert "Paris" in answer
        server.send_signal(signal.SIGINT)
        assert b"Traceback" not in server.communicate(timeout=120)[1]


@pytest.mark.usefixtures("real_model")
def test_ctrl_c_ends_run_without_a_traceback():
    with started("run", needs.REAL_MODEL, "Tell a story.", "--ignore-eos", "-n8000") as process:
        assert process.stdout.read(1)
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=120)[1].strip() == b"Interrupted."
        assert process.returncode == 130


def test_a_console_takes_and_shows_any_text(tmp_path):
    model = fixed_reply.write_model("{{ messages[-1].content }}?", "Привет", tmp_path / "model")
    saved, (ours, theirs) = tmp_path / "чат.json", os.openpty()
    terminal, streams = Terminal(ours), dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    needs.module("tty").setraw(theirs)
    needs.module("termios").tcsetwinsize(theirs, (50, 200))
    with started("chat", wine.path(model), cwd=tmp_path, **streams) as process:
        for shown, typed in (
            ("Ctrl-Z", "Как?"),
            ("Привет", f"/save {saved.name}"),
            ("Saved", "/exit"),
        ):
            terminal.expect(shown)
            terminal.expect(">")
            terminal.type(typed + "\r")
        assert process.wait(120) == 0
    os.close(ours)
    os.close(theirs)
    assert [message["content"] for message in json.loads(saved.read_bytes())] == ["Как?", "Привет"]


def test_a_killed_batch_job_resumes(tmp_path):
    source, whole, resumed = (tmp_path / name for name in ("вход.txt", "a.jsonl", "выход.jsonl"))
    source.write_text("".join(f"история {i}\r\n" for i in range(600)), "utf-8-sig")

    def job(output):
        options = "-n20", "--ignore-eos", "--temperature=0", "--threads=1"
        return started("batch", TINY, wine.path(source), wine.path(output), *options)

    with job(resumed) as process:
        while process.poll() is None and not (resumed.exists() and resumed.stat().st_size):
            time.sleep(0.02)
    assert resumed.read_bytes().count(b"\n") < 600
    for output in (resumed, whole):
        with job(output) as process:
            assert b"no errors" in process.communicate()[1]
    assert len(records_in(whole)) == 600
    assert resumed.read_bytes() == whole.read_bytes()
