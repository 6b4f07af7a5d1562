"""Pictures in `run` and `chat`, and the reports that say that a model sees."""

import json

import pytest

import skainet
from skainet_cli.pictures import pasted_paths
from tiny import idefics3
from tiny.photos import N_TOKENS, QUESTION, answer, asking, photo

GREEDY = ("--temperature", 0, "-n", N_TOKENS, "--threads", 1)


@pytest.fixture
def sees(native):
    return idefics3.model()[0]


@pytest.fixture
def files(tmp_path):
    paths = [tmp_path / "Bob's cat (1).png", tmp_path / "b.png"]
    for seed, path in enumerate(paths):
        path.write_bytes(photo(seed))
    return paths


def test_run_takes_pictures_by_name_and_on_stdin(skainet_command, sees, files):
    def tokens(*arguments, stdin=None):
        result = skainet_command("run", sees, *GREEDY, "--json", *arguments, stdin=stdin)
        return json.loads(result.stdout)["tokens"]

    first, second = (("--image", file) for file in files)
    expected = answer(asking(*files)).tokens
    assert tokens(*first, *second, QUESTION) == expected
    assert tokens(*first, *second, stdin=QUESTION) == expected
    assert tokens(*second, QUESTION, stdin=photo(0)) == expected
    assert tokens(*first, "--image", "-", QUESTION, stdin=photo(1)) == expected
    for kind in ("JPEG", "WEBP", "GIF"):
        described = answer(asking(photo(0, kind), text="Describe this image."))
        assert tokens(stdin=photo(0, kind)) == described.tokens


def test_run_says_what_is_wrong(skainet_command, sees, tiny, files):
    for arguments, stdin, status, cause in [
        ((tiny, "--image", files[0]), None, 1, "no vision tower"),
        ((sees, "--image", "absent.png"), None, 1, "'absent.png' cannot be read"),
        ((sees, "--image", files[0], "--raw"), None, 2, "leave out --raw"),
        ((sees,), photo(0, "TIFF"), 1, "TIFF format"),
        ((sees,), "caf\xe9".encode("latin-1"), 1, "not UTF-8"),
    ]:
        assert cause in skainet_command("run", *arguments, "Hi", stdin=stdin, status=status).stderr


def test_paths_are_read_as_terminals_paste_them(files):
    path, other = map(str, files)
    escaped = "".join(f"\\{letter}" if letter in " '()" else letter for letter in path)
    quoted = "'" + path.replace("'", "'\\''") + "'"
    for text in (path, f'"{path}"', escaped, quoted, files[0].as_uri()):
        assert pasted_paths(text) == [path]
    assert pasted_paths(f"{escaped} {other}") == [path, other]


def test_chat_keeps_pictures_and_saves_them(skainet_command, sees, files, tmp_path):
    saved = tmp_path / "chat.json"
    lines = [f"/image {files[1]}", "/clear", f"/image {files[0]}", QUESTION, "And?"]
    skainet_command("chat", sees, *GREEDY, stdin="\n".join([*lines, f"/save {saved}"]))
    files[0].unlink()
    messages = json.loads(saved.read_bytes())
    assert messages[1]["content"] == answer(asking(photo(0))).text
    assert messages[2] == {"role": "user", "content": "And?"}
    assert messages[3]["content"] == answer(*messages[:3]).text


def test_inspect_and_plan_say_whether_a_model_sees(skainet_command, sees, tiny):
    for command in ("inspect", "plan"):
        assert "vision tower" in skainet_command(command, sees).stdout
        assert "vision tower" not in skainet_command(command, tiny).stdout


def test_a_gguf_sees_only_beside_its_projector(native, tmp_path):
    skainet.convert(idefics3.model()[0], tmp_path / "model.gguf")
    assert skainet.inspect(tmp_path / "model.gguf").has_vision
    next(tmp_path.glob("*mmproj*")).unlink()
    assert not skainet.inspect(tmp_path / "model.gguf").has_vision
