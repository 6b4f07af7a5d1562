"""`skainet embed` and `skainet rerank`."""

import json
import os
import signal
import subprocess
import sys
import time
import tracemalloc

import numpy as np
import pytest

import needs
import skainet
from skainet_cli.commands import embed as embed_module
from tiny import retrievers, stages

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
TEXTS = ["Dogs bark, loudly.", "Cats purr in Zürich.", "12"]
LONG = "word " * 900
FILES = {
    "lines.txt": "\ufeffDogs bark, loudly.\r\n\r\nCats purr in Zürich.\r\n12",
    "objects.jsonl": "".join(json.dumps({"id": 1, "text": text}) + "\n\n" for text in TEXTS),
    "strings.json": json.dumps(TEXTS, indent=2),
    "commas.csv": 'id,text\n1,"Dogs bark, loudly."\n2,Cats purr in Zürich.\n,\n3,12\n',
    "titled.CSV": "My notes\n\nText;id\nDogs bark, loudly.;1\nCats purr in Zürich.;2\n12;3\n",
}


@pytest.fixture(scope="module")
def embedder():
    with needs.model(EMBEDDER, threads=1) as model:
        yield model


@pytest.fixture(scope="module")
def ranking():
    with needs.model(RERANKER, threads=1) as model:
        return model.rerank("Who purrs?", TEXTS)


@pytest.fixture
def embed(skainet_command, embedder, tmp_path, monkeypatch):
    """Runs the command in an empty folder, on the loaded model, with two texts in a group."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(embed_module, "_GROUP_TEXTS", 2)
    monkeypatch.setattr(embedder, "close", lambda: None)
    monkeypatch.setattr(skainet, "load", lambda *_, **__: embedder)
    return lambda *arguments, **options: skainet_command("embed", EMBEDDER, *arguments, **options)


def rows(text):
    return [json.loads(line) for line in text.splitlines()]


@pytest.mark.parametrize("name", FILES)
def test_every_form_of_a_corpus_gives_the_same_array(embed, embedder, tmp_path, name):
    (tmp_path / name).write_bytes(FILES[name].encode())
    assert embed("-i", name, "-o", "out.npy").stdout == ""
    vectors = np.load("out.npy")
    assert vectors.dtype == np.float32
    np.testing.assert_array_equal(vectors, embedder.embed(TEXTS))


def test_json_outputs_and_dimensions(embed, embedder, tmp_path):
    expected = embedder.embed(TEXTS, dimensions=5).tolist()
    for name, read in (("out.jsonl", rows), ("out.json", json.loads)):
        embed(*TEXTS, "--dimensions", 5, "-o", name)
        assert read((tmp_path / name).read_text()) == expected
    assert "no prompt named" in embed("hi", "--prompt-name", "absent", status=1).stderr
    assert ".npy or .jsonl" in embed("hi", "-o", "out.csv", status=2).stderr


def test_stdin_is_lines_of_text_unless_a_field_is_named(embed, embedder):
    line = '{"body": "A cat."}'
    assert rows(embed(stdin=line).stdout) == embedder.embed(line).tolist()
    assert rows(embed("--field", "body", stdin=line).stdout) == embedder.embed("A cat.").tolist()
    assert 'no field or column "body"' in embed("--field", "body", stdin="A cat.", status=1).stderr
    assert "empty" in embed(stdin="\n \n", status=1).stderr


@pytest.mark.parametrize(
    ("last", "cause"),
    [
        (json.dumps({"text": LONG}), "line 5 of in.jsonl comes to 902 tokens"),
        ('{"body": "x"}', 'Line 5 of in.jsonl: It has no string named "text"'),
        ('{"text": ', "Line 5 of in.jsonl: The line is not valid JSON"),
    ],
    ids=["long", "missing", "broken"],
)
def test_a_failure_names_its_line_and_keeps_the_earlier_file(embed, tmp_path, last, cause):
    (tmp_path / "in.jsonl").write_text('{"text": "a"}\n' * 3 + f"\n{last}\n")
    (tmp_path / "out.npy").write_text("earlier")
    assert cause in embed("-i", "in.jsonl", "-o", "out.npy", status=1).stderr
    assert (tmp_path / "out.npy").read_text() == "earlier"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.jsonl", "out.npy"]


def test_an_empty_text_is_named_by_its_line(skainet_command, tmp_path, monkeypatch):
    monkeypatch.setattr(embed_module, "_GROUP_TEXTS", 2)
    monkeypatch.chdir(tmp_path)
    retrievers.embedder(tmp_path / "m", "qwen3", [retrievers.modules().Pooling(64, "lasttoken")])
    (tmp_path / "in.jsonl").write_text('{"text": "a"}\n' * 3 + '\n{"text": ""}\n')
    result = skainet_command("embed", str(tmp_path / "m"), "-i", "in.jsonl", status=1)
    assert "line 5 of in.jsonl is empty" in result.stderr


def test_quoted_strings_are_not_taken_for_plain_text(embed, tmp_path):
    (tmp_path / "in.jsonl").write_text('"A cat."\n')
    assert '{"text": "Hello"}' in embed("-i", "in.jsonl", status=1).stderr


def test_the_input_is_never_replaced(embed, tmp_path):
    corpus = tmp_path / "in.jsonl"
    corpus.write_text('{"text": "a"}\n')
    os.link(corpus, "alias.jsonl")
    assert "is the input" in embed("-i", corpus, "-o", "alias.jsonl", status=1).stderr
    with corpus.open("rb") as stdin:
        command = [sys.executable, "-m", "skainet_cli", "embed", EMBEDDER, "-o", corpus]
        assert b"is the input" in subprocess.run(command, stdin=stdin, capture_output=True).stderr
    assert corpus.read_text() == '{"text": "a"}\n'


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_a_terminated_run_leaves_nothing(embedder, tmp_path):
    command = [sys.executable, "-m", "skainet_cli", "embed", EMBEDDER, "-t1", "-o", "out.npy"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, cwd=tmp_path) as process:
        process.stdin.write(b"A cat.\nA dog.\n")
        process.stdin.flush()
        while not any(tmp_path.iterdir()) and process.poll() is None:
            time.sleep(0.02)
        process.terminate()
        assert process.wait() == -signal.SIGTERM
    assert not any(tmp_path.iterdir())


@pytest.mark.skipif(os.name != "posix", reason="needs a terminal")
def test_a_terminal_shows_progress(embedder, tmp_path):
    (tmp_path / "in.txt").write_text("a\nb\nc\n")
    command = [sys.executable, "-m", "skainet_cli", "embed", EMBEDDER, "-t1", "-i", "in.txt"]
    screen, terminal = os.openpty()
    os.set_blocking(screen, False)
    with os.fdopen(screen, "rb", 0) as reader, os.fdopen(terminal, "wb") as stderr:
        done = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=stderr)
        assert b" 3/3 " in reader.read(4096)
    assert len(rows(done.stdout)) == 3


def test_memory_does_not_grow_with_the_corpus(embed, embedder, tmp_path, monkeypatch):
    monkeypatch.setattr(embed_module, "_GROUP_TEXTS", 64)
    monkeypatch.setattr(embedder, "embed", lambda texts, **_: np.ones((len(texts), 384), "f"))
    embed("warm", "-o", "out.npy")
    (tmp_path / "in.txt").write_text(f"{'word ' * 200}\n" * 4000)
    tracemalloc.start()
    try:
        embed("-i", "in.txt", "-o", "out.npy")
        assert tracemalloc.get_traced_memory()[1] < 1e6  # the texts are 4 MB, the vectors 6
    finally:
        tracemalloc.stop()
    assert np.load("out.npy").shape == (4000, 384)


def test_rerank_prints_the_best_first(skainet_command, ranking):
    lines = skainet_command("rerank", RERANKER, "Who purrs?", *TEXTS).stdout.splitlines()
    assert [int(line.split("\t")[1]) for line in lines] == [ranked.index for ranked in ranking]
    assert lines[0] == f"{ranking[0].score:.6g}\t1\t{TEXTS[1]}"
    piped = skainet_command(
        "rerank", RERANKER, "Who purrs?", "--json", "-n1", stdin=FILES["lines.txt"]
    )
    assert json.loads(piped.stdout) == [
        {"index": 1, "score": ranking[0].score, "document": TEXTS[1]}
    ]


def test_rerank_cuts_only_when_asked(skainet_command, ranking):
    arguments, documents = ("rerank", RERANKER, "Which?"), f"short\n\n{LONG}"
    assert "line 3 " in skainet_command(*arguments, stdin=documents, status=1).stderr
    assert skainet_command(*arguments, "--truncate", stdin=documents).stdout.count("\n") == 2


def test_a_model_of_another_task_says_so(skainet_command, ranking, tiny):
    assert "does not rerank" in skainet_command("rerank", tiny, "a", "b", status=1).stderr
    for command in ("embed", "run"):
        assert "is a reranker" in skainet_command(command, RERANKER, "a", status=1).stderr


def test_rerank_takes_a_prompt_by_name(skainet_command, tmp_path):
    source = stages.reranker(tmp_path / "m")
    with skainet.load(source, threads=1) as model:
        (plain,), (named,) = (model.rerank("a", ["b"], prompt_name=n) for n in (None, "law"))
    result = skainet_command("rerank", source, "a", "b", "--prompt-name", "law", "--json")
    assert json.loads(result.stdout)[0]["score"] == named.score != plain.score
