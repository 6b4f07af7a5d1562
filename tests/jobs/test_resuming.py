"""Which records a second run of a job keeps, redoes or refuses."""

import shutil
from pathlib import Path

import pytest
from huggingface_hub import constants

from formats import samples
from jobs.running import invoke, records_in
from skainet_cli.jobs import fields

RELEASED = Path(__file__).with_name("written-by-0.1.0")
"""By `skainet batch owner/model in.jsonl out.jsonl -n3 --stop=x --backend=numpy`."""

pytestmark = pytest.mark.usefixtures("native")


@pytest.fixture
def job(tmp_path):
    """The files of a job with a short, a long and a middling prompt."""
    folder = tmp_path / "job"
    folder.mkdir()
    (folder / "in.txt").write_text("a\n" + "a " * 20 + "\na a a a a a a a\n")
    return samples.write_gguf(folder / "m.gguf"), folder / "in.txt", folder / "out.jsonl"


def test_a_moved_job_resumes(job, tmp_path):
    invoke(*job, "-n2", "-c64")
    whole = job[2].read_bytes()
    job[2].write_bytes(whole[:-20])
    moved = job[0].parent.rename(tmp_path / "moved")
    model = (moved / "m.gguf").rename(moved / "renamed.gguf")
    assert "2 of 3" in invoke(model, moved / "in.txt", moved / "out.jsonl", "-n2", "-c64")
    assert (moved / "out.jsonl").read_bytes() == whole


def test_another_model_at_the_same_path_is_refused(job):
    invoke(*job, "-n2")
    before = job[2].read_bytes()
    tuned = {"blk.1.attn_v.weight": samples.WEIGHTS["blk.0.attn_v.weight"]}
    samples.write_gguf(job[0], weights=samples.WEIGHTS | tuned)
    assert "left alone" in invoke(*job, "-n2", status=1)
    assert job[2].read_bytes() == before


def test_a_larger_context_cures_errors_and_cut_answers(job, tmp_path):
    options = "-n8", "--ignore-eos"
    invoke(*job, *options, "-c12")
    _, failed, cut = records_in(job[2])
    assert "context" in failed["error"]
    assert cut["completion_tokens"] < 8
    assert "2 of 3" in invoke(*job, *options, "-c12")
    assert "1 of 3" in invoke(*job, *options, "-c64")
    invoke(*job[:2], tmp_path / "fresh.jsonl", *options, "-c64")
    assert job[2].read_bytes() == (tmp_path / "fresh.jsonl").read_bytes()
    assert sorted(job[0].parent.iterdir()) == sorted(job)


def test_a_failed_line_may_be_corrected(job):
    invoke(*job, "-n2")
    job[1].write_text(job[1].read_text().replace("a " * 20, "b"))
    assert "3 answers and no errors" in invoke(*job, "-n2")


def test_an_answer_is_kept_if_its_line_would_now_be_refused(job, monkeypatch):
    source = job[1].with_suffix(".jsonl")
    source.write_text('{"prompt": "a", "n": 3}')
    with monkeypatch.context() as patch:  # as in a version that did not know the field
        patch.setattr(fields, "known_name", {"prompt": "prompt"}.get)
        invoke(job[0], source, job[2], "-n2")
    (before,) = records_in(job[2])
    assert "1 answer and no errors" in invoke(job[0], source, job[2], "-n2")
    assert (before["extra"], records_in(job[2])) == ({"n": 3}, [before])


def test_the_results_of_the_first_release_resume(tmp_path, monkeypatch):
    samples.write_folder(tmp_path / "models--owner--model" / "snapshots" / ("a" * 40))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    source, out = (
        Path(shutil.copy(RELEASED / name, tmp_path)) for name in ("in.jsonl", "out.jsonl")
    )
    before = records_in(out)
    source.write_text(source.read_text() + '{"prompt": "b"}\n')
    assert "left alone" in invoke("owner/model", source, out, "-n4", "--stop=x", status=1)
    assert "2 of 5" in invoke("owner/model", source, out, "-n3", "--stop=x", "-c64")
    first, was_ignored, had_failed, fourth, new = records_in(out)
    assert (first, fourth) == (before[0], before[3])
    assert (before[1]["completion_tokens"], was_ignored["completion_tokens"]) == (3, 1)
    assert ("error" in before[2], "error" in had_failed, new["index"]) == (True, False, 4)
