"""Pictures in the lines of a job."""

import json

import pytest

import skainet
from jobs.running import invoke, records_in
from tiny import idefics3
from tiny.photos import N_TOKENS, QUESTION, answer, asking, data_url, photo

GREEDY = ("--temperature", 0, "-n", N_TOKENS, "--threads", 1)


@pytest.fixture
def run(native, tmp_path):
    """Runs a job on a file that lies beside a.png and b.png, from another directory."""
    for seed, name in enumerate(["a.png", "b.png"]):
        (tmp_path / name).write_bytes(photo(seed))

    def run(*lines, name="in.jsonl", model=None, options=()):
        texts = (line if isinstance(line, str) else json.dumps(line) for line in lines)
        (tmp_path / name).write_text("\n".join(texts))
        files = (tmp_path / name, tmp_path / "out.jsonl")
        invoke(model or idefics3.model()[0], *files, *GREEDY, *options)
        return records_in(tmp_path / "out.jsonl")

    return run


def test_every_form_of_a_line_gives_the_same_answer(run, tmp_path):
    *records, missing, wrong = run(
        {"prompt": QUESTION, "images": ["a.png", str(tmp_path / "b.png")]},
        {"prompt": QUESTION, "images": [data_url(photo(0)), "b.png"]},
        {"messages": [asking("a.png", data_url(photo(1)))]},
        {"messages": [asking("b.png")], "Image": "a.png"},
        {"prompt": QUESTION, "image": "c.png"},
        {"prompt": QUESTION, "image": 3},
    )
    assert [each["text"] for each in records] == [answer(asking(photo(0), photo(1))).text] * 4
    assert list(records[3]["images"]) == ["a.png", "b.png"]
    assert "cannot be read" in missing["error"]
    assert "must be a path" in wrong["error"]
    assert "base64" not in json.dumps(records)


def test_a_table_has_a_column_of_pictures(run):
    rows = [f"{QUESTION},a.png", f'{QUESTION},"[""b.png""]"', f"{QUESTION},"]
    first, second, plain = run("prompt,image", *rows, name="in.csv")
    assert [first["text"], second["text"]] == [answer(asking(photo(i))).text for i in (0, 1)]
    assert "images" not in plain


def test_resuming_redoes_a_changed_picture_and_keeps_one_that_is_gone(run, tmp_path):
    lines = [{"prompt": QUESTION, "image": name} for name in ("a.png", "b.png")]
    before = run(*lines)
    (tmp_path / "a.png").write_bytes(photo(2))
    (tmp_path / "b.png").unlink()
    changed, gone = run(*lines)
    assert before[0]["text"] != changed["text"] == answer(asking(photo(2))).text
    assert gone == before[1]


def test_resuming_takes_a_projector_that_was_missing_or_is_another(run, tmp_path):
    for encoding in ("F16", "Q8_0"):
        skainet.convert(idefics3.model()[0], tmp_path / f"{encoding}.gguf", quantize=encoding)
        (tmp_path / f"mmproj-{encoding}.gguf").rename(tmp_path / encoding)
    lines = [{"prompt": QUESTION, "image": "a.png", "logprobs": 0}, {"prompt": "Hi"}]
    model = tmp_path / "F16.gguf"
    refused, _ = run(*lines, model=model)
    assert "no vision tower" in refused["error"]
    first, _ = run(*lines, model=model, options=("--projector", tmp_path / "F16"))
    second, _ = run(*lines, model=model, options=("--projector", tmp_path / "Q8_0"))
    assert first["logprobs"] != second["logprobs"]


def test_an_older_answer_that_passed_its_image_through_stands(run, tiny, tmp_path):
    lines = [{"prompt": "Hi", "image": "a.png"}, {"prompt": "Hi"}]
    refused, plain = run(*lines, model=tiny)
    assert "no vision tower" in refused["error"]
    older = [plain | {"index": 0, "key": refused["key"], "extra": {"image": "a.png"}}, plain]
    (tmp_path / "out.jsonl").write_text("".join(json.dumps(each) + "\n" for each in older))
    assert run(*lines, model=tiny) == older
