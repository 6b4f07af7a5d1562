"""`skainet batch` on one machine."""

import itertools
import json
import random
import subprocess
import sys
import time

import pytest

import needs
import skainet
import tiny
from jobs.running import invoke, records_in
from skainet_cli.jobs.results import open_results

CLEAN = '{"prompt": "één"}\n{"prompt": "two\u2028too", "id": "b"}\n{"prompt": "three"}\n'


@pytest.fixture
def run(tiny, tmp_path):
    """Gives the records of a new job on this content."""
    numbers = itertools.count()

    def run(content, *options, model=tiny):
        source, out = tmp_path / "in.jsonl", tmp_path / f"out{next(numbers)}.jsonl"
        source.write_bytes(content.encode() if isinstance(content, str) else content)
        invoke(model, source, out, "-n", 6, *options)
        return records_in(out)

    return run


@pytest.fixture
def finished(tiny, tmp_path):
    """The arguments of a job that has run to its end."""
    (tmp_path / "in.jsonl").write_text(CLEAN, encoding="utf-8")
    arguments = [tiny, tmp_path / "in.jsonl", tmp_path / "out.jsonl", "-n", 4]
    invoke(*arguments)
    return arguments


def test_records_are_the_models_answers_in_input_order(run, tiny, many_prompts):
    records = run(many_prompts(300).read_bytes(), "--seed", 10)
    assert [record["index"] for record in records] == list(range(300))
    with skainet.load(tiny) as model:
        for i in (0, 150, 299):
            expected = model.generate(f"story {i}", max_tokens=1 + i * 7 % 40, seed=10 + i)
            assert (records[i]["id"], records[i]["text"]) == (i, expected.text)


def test_messages_and_chat_use_the_template(run, real_model):
    question, system = "What is the capital of France?", "Answer in French."
    messages = [{"role": "user", "content": question}]
    lines = [{"prompt": question}, {"messages": messages, "label": "Paris", "logprobs": 1}]
    content = "\n".join(map(json.dumps, lines))
    first, second = run(content, "--system", system, "--temperature", 0, model=needs.REAL_MODEL)
    expected = real_model.chat(
        [{"role": "system", "content": system}, *messages], temperature=0, max_tokens=6
    )
    assert first["text"] == second["text"] == expected.text
    assert second["extra"] == {"label": "Paris"}
    assert [entry["token"] for entry in second["logprobs"]] == expected.tokens


@pytest.mark.parametrize("clean", [CLEAN, "één\n[two] {words}\nthree\n"], ids=["json", "text"])
def test_a_file_as_people_save_it_gives_the_same_records(run, clean):
    expected = run(clean)
    assert [record["finish_reason"] for record in expected] == ["length"] * 3
    assert run("\ufeff" + clean) == expected
    assert run(clean.replace("\n", "\r\n")) == expected
    assert run("\n" + clean.replace("\n", "\n \t\n\n")) == expected
    assert run(clean.rstrip()) == expected


def test_no_prompts_give_no_records(run):
    assert run("\n") == []


def test_a_line_of_text_is_a_prompt(run):
    assert run("one\n")[0]["text"] == run('{"prompt": "one"}')[0]["text"]


def test_a_whole_number_may_have_a_point(run):
    assert run('{"prompt": "one", "max_tokens": 2.0}')[0]["completion_tokens"] == 2


def test_a_text_file_may_have_a_prompt_that_looks_like_json(tiny, tmp_path):
    (tmp_path / "in.txt").write_text('One\n{"a": 1} is\n')
    assert "2 answers and no errors" in invoke(tiny, tmp_path / "in.txt", tmp_path / "out", "-n1")


def test_the_summary_tells_of_errors_and_of_prompts_that_were_continued(tiny, tmp_path):
    (tmp_path / "in").write_text('{"prompt": "a"}\n\n42\n{')
    for _ in range(2):  # the second run finds everything done
        summary = invoke(tiny, tmp_path / "in", tmp_path / "out", "-n1")
        assert "1 answer and 2 errors, the first for line 3: The line must be an object" in summary
        assert "--chat" in summary


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (b"not json", "not valid JSON"),
        (b'{"prompt": "cut', "not valid JSON"),
        (b'{"prompt": "a", "id": 1e999}', "not finite"),
        (b'{"prompt": "a", "id": ' + b"[" * 900 + b"]" * 900 + b"}", "nested"),
        (b"[" * 100_000, "nested"),
        (b"42", "must be an object"),
        (b'{"text": "a"}', '"prompt" or "messages"'),
        (b'{"prompt": ""}', "not empty"),
        (b'{"prompt": "caf\xe9"}', "not UTF-8"),
        (b'{"prompt": "\\ud800"}', "surrogate"),
        (b'{"prompt": "a", "top_p": 2}', "top_p"),
        (b'{"prompt": "' + b"a b " * 5000 + b'"}', "context is 4096"),
        (b'{"messages": "Hello"}', "no chat template"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_line_gets_an_error_with_its_number(run, line, words):
    bad, good = run(b"\n" + line + b'\n{"prompt": "fine"}\n')
    assert (bad["index"], bad["line"]) == (0, 2)
    assert words in bad["error"]
    assert good["completion_tokens"]


def test_a_job_resumes_from_a_cut_at_any_byte(finished):
    out = finished[2]
    whole = out.read_bytes()
    first = whole.index(b"\n")
    for length in [0, 1, 20, first, first + 1, first + 2, len(whole) - 1, len(whole)]:
        out.write_bytes(whole[:length])
        invoke(*finished)
        assert out.read_bytes() == whole


def test_finished_lines_are_kept_and_new_ones_added(finished):
    _, source, out, *_ = finished
    out.write_bytes(marked := out.read_bytes().replace(b'"text": "', b'"text": "kept'))
    source.write_text(CLEAN + '{"prompt": "four"}', encoding="utf-8")
    assert "3 of 4" in invoke(*finished)
    assert out.read_bytes().startswith(marked)
    assert out.read_bytes().count(b"\n") == 4


def test_kill_9_at_random_points_loses_and_doubles_nothing(tiny, many_prompts, tmp_path):
    source, out, expected = many_prompts(1500), tmp_path / "out.jsonl", tmp_path / "whole.jsonl"
    invoke(tiny, source, expected, "-t1")
    rng, size = random.Random(0), expected.stat().st_size
    out.touch()
    for goal in sorted(rng.sample(range(size // 2), 5)):
        with subprocess.Popen(
            [sys.executable, "-m", "skainet_cli", "batch", tiny, source, out, "-t1"]
        ) as job:
            goal = max(goal, out.stat().st_size + 1)
            while out.stat().st_size < goal and job.poll() is None:
                time.sleep(0.001)
            job.kill()
    assert 0 < out.stat().st_size < size
    invoke(tiny, source, out, "-t1")
    assert out.read_bytes() == expected.read_bytes()


@pytest.mark.parametrize("content", [b"notes", b"notes\n", b"\n", b'{"index": 0, "text": "a"}\n'])
def test_an_unrelated_output_is_left_alone(finished, content):
    finished[2].write_bytes(content)
    assert "left alone" in invoke(*finished, status=1)
    assert finished[2].read_bytes() == content


def test_the_output_of_another_job_is_left_alone(finished):
    _, source, out, *options = finished
    before = out.read_bytes()
    other_model = tiny.model("qwen3", "model.gguf")
    invoke(other_model, source, out, *options, status=1)
    invoke(*finished, "--temperature", 0, status=1)
    for changed in (CLEAN.replace("three", "3"), CLEAN.rpartition("{")[0]):
        source.write_text(changed, encoding="utf-8")
        assert "Line 3 of" in invoke(*finished, status=1)
    assert out.read_bytes() == before


def test_the_input_is_never_the_output(finished, tmp_path):
    model, source, *_ = finished
    (tmp_path / "link").hardlink_to(source)
    assert "is the input" in invoke(model, source, tmp_path / "link", status=1)
    assert source.read_text(encoding="utf-8") == CLEAN


def test_two_runs_cannot_share_an_output(finished):
    with open_results(finished[2], finished[1]):
        assert "Another job" in invoke(*finished, status=1)


@pytest.mark.parametrize(
    ("content", "options", "words"),
    [
        (CLEAN.encode("utf-16")[:-1], [], "save it as UTF-8"),
        (b"a", ["--top-p", 2], "top_p"),
        (b"a", ["--chat"], "no chat template"),
    ],
)
def test_what_would_fail_every_line_fails_the_job(tiny, tmp_path, content, options, words):
    source, out = tmp_path / "in.txt", tmp_path / "out.jsonl"
    source.write_bytes(content)
    assert words in invoke(tiny, source, out, *options, status=1)
    assert not out.exists() or not out.read_bytes()
