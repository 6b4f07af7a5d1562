"""The examples of the released manual work on today's code, or have an upgrade step."""

import contextlib
import re
import shlex
import shutil
import sys

import click
import pytest
from click.testing import CliRunner

import needs
import skainet
import tiny
from backends.toolchains import run
from manual.pages import blocks, pages_of, program_of, run_examples
from server.conftest import TEMPLATE, Server
from skainet_cli.main import main

pytestmark = pytest.mark.toolchain

PAGES_THAT_RUN = [
    "README.md",
    "docs/backends.md",
    "docs/formats.md",
    "docs/from-llama-cpp-python.md",
    "docs/memory.md",
    "docs/python-api.md",
    "docs/text.md",
    "docs/writing-a-backend.md",
]
FAMILY_GUIDE = "docs/adding-a-family.md"


def test_no_page_with_python_is_left_out(release):
    pages = {page.relative_to(release).as_posix() for page in pages_of(release) if program_of(page)}
    assert pages == {*PAGES_THAT_RUN, FAMILY_GUIDE}


@pytest.mark.parametrize("page", PAGES_THAT_RUN)
def test_the_python_examples_run(release, page, request):
    done = run_examples(release / page, release, request)
    assert done.returncode == 0, done.stderr


def test_the_family_guide_has_an_upgrade_step(release, request):
    done = run_examples(release / FAMILY_GUIDE, release, request)
    (gone,) = re.findall(r"No module named '(.+)'", done.stderr)
    changelog = (needs.ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
    assert f"`{gone}`" in changelog.partition("### Upgrading")[2]


def test_the_example_backend_conforms(release):
    folder = release / "examples" / "skainet-backend-example"
    assert " passed" in run(sys.executable, "-m", "pytest", "-q", "test_example.py", cwd=folder)


@pytest.fixture
def commands(release, native, tmp_path, monkeypatch):
    """The words of each `skainet` command in the manual, in a folder with the files that they name.

    One tiny model stands for every model that generates: a path wins over a name on the hub.
    """
    monkeypatch.chdir(tmp_path)
    folder = shutil.copytree(tiny.model("llama", "hf"), tmp_path / needs.REAL_MODEL)
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    (folder / "generation_config.json").write_text('{"eos_token_id": [2, 300, 301, 302, 303]}')
    for name in ("model", "llama-3.2-1b-Q8_0", "llama-3.2-1b-Q4_K_M"):
        skainet.convert(folder, f"{name}.gguf")
    (tmp_path / "prompts.jsonl").write_text(blocks(release / "docs/batch.md", "json")[0])
    for name in ("notes", "article", "questions"):
        (tmp_path / f"{name}.txt").write_text("Why is the sky blue?\n")
    text = "".join("".join(blocks(page, "(?:sh|text)")) for page in pages_of(release))
    lines = re.findall(r"(?m)(?:^|[$).] |\.py )skainet ([^<\n]+)", text)
    return [shlex.split(line) for line in dict.fromkeys(lines)]


def test_the_shell_examples_run(commands):
    local = [words for words in commands if words[0] != "serve" and "--ray" not in words]
    assert {words[0] for words in local} >= {"run", "chat", "batch", "convert", "embed", "plan"}
    for words in local:
        done = CliRunner().invoke(main, words, input="Hello\n", catch_exceptions=False)
        assert done.exit_code == 0, f"{words}: {done.stderr}"


def test_the_server_examples_run(release, commands, tmp_path, capsys):
    (client,) = blocks(release / "docs/server.md", "python")
    served = [words[1:] for words in commands if words[0] == "serve"]
    assert served
    for words in served:
        with contextlib.ExitStack() as stack:
            arguments = [*words, "--host=127.0.0.1", "--port=0", "--max-tokens=8"]
            server = Server(stack, tmp_path / "log", arguments, {"SKAINET_API_KEY": "unused"})
            exec(client.replace("http://127.0.0.1:8000", server.url), {})
        assert capsys.readouterr().out


def test_every_documented_flag_is_still_taken(release):
    reference = (release / "docs/cli.md").read_text(encoding="utf-8")
    sections = re.findall(r"(?ms)^## (\w+)$(.*?)(?=^## |\Z)", reference)
    assert sections
    for name, section in sections:
        parameters = main.get_command(click.Context(main), name).params
        taken = {flag for each in parameters for flag in each.opts + each.secondary_opts}
        cells = " ".join(re.findall(r"(?m)^\| `(-.*?)`", section))
        assert set(re.findall(r"(?<!\w)--?[a-z][\w-]*", cells)) <= taken, name
