"""A model's identity by content, and what happens when its files change while it is loaded."""

import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

import skainet
from formats import samples
from skainet.formats import leases
from skainet.runtime.program import Program

OTHER = samples.WEIGHTS | {"blk.1.attn_v.weight": samples.WEIGHTS["blk.0.attn_v.weight"]}
on_posix = pytest.mark.skipif(sys.platform == "win32", reason="Windows locks a mapped file")


def answer(model):
    return model.generate("a", max_tokens=4, temperature=0).tokens


@pytest.mark.parametrize("kind", samples.KINDS)
def test_a_fingerprint_follows_the_content_and_not_the_path(kind, tmp_path):
    (tmp_path / "here").mkdir()
    source, file = samples.write_sample(kind, tmp_path / "here")
    with skainet.load(source) as model:
        expected = model.fingerprint
    shutil.copytree(tmp_path / "here", tmp_path / "there")
    assert skainet.fingerprint(tmp_path / "there" / source.relative_to(file.parent)) == expected
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)
    assert skainet.fingerprint(source) != expected


def test_a_fingerprint_covers_the_settings_and_the_template(tmp_path):
    found = [skainet.fingerprint(samples.write_folder(tmp_path))]
    (tmp_path / "README.md").write_text("Notes")
    assert skainet.fingerprint(tmp_path) == found[0]
    samples.write_json(tmp_path / "config.json", samples.CONFIG | {"rope_theta": 500.0})
    found.append(skainet.fingerprint(tmp_path))
    (tmp_path / "chat_template.jinja").write_text("{{ messages }}")
    assert len({*found, skainet.fingerprint(tmp_path)}) == 3


def overwrite(file):
    with file.open("r+b") as opened:
        opened.seek(-1000, os.SEEK_END)
        opened.write(b"\1" * 4)


def overwrite_and_set_the_time_back(file):
    status, data = file.stat(), file.read_bytes()
    file.write_bytes(data[:-20_000] + data[-40_000:-20_000])
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))


def truncate(file):
    os.truncate(file, 0)


@on_posix
@pytest.mark.parametrize("kind", samples.KINDS)
@pytest.mark.parametrize("change", [overwrite, overwrite_and_set_the_time_back, truncate])
def test_a_changed_file_is_an_error(kind, change, tmp_path):
    source, file = samples.write_sample(kind, tmp_path)
    with skainet.load(source) as model:
        answer(model)
        change(file)
        for call in (answer, answer, lambda model: model.logits([1, 5])):
            with pytest.raises(skainet.ModelChangedError, match=file.name):
                call(model)
        assert model.tokenizer.decode(model.tokenizer.encode("ab")) == "ab"


@on_posix
@pytest.mark.parametrize("change", [overwrite, truncate])
def test_without_a_lease_a_change_is_noticed_before_the_next_step(change, tmp_path, monkeypatch):
    file, steps, run = samples.write_gguf(tmp_path / "m.gguf"), [], Program.run

    def run_and_change(program, segments):
        steps.append(run(program, segments))
        if len(steps) == 2:
            change(file)
        return steps[-1]

    monkeypatch.setattr(leases, "sys", SimpleNamespace(platform="darwin"))
    with skainet.load(file) as model:
        monkeypatch.setattr(Program, "run", run_and_change)
        with pytest.raises(skainet.ModelChangedError):
            model.generate("a", max_tokens=8, ignore_eos=True, speculate=False)
    assert len(steps) == 2


@on_posix
def test_a_changed_draft_model_is_an_error(tmp_path):
    draft = samples.write_gguf(tmp_path / "draft.gguf")
    with skainet.load(samples.write_gguf(tmp_path / "m.gguf"), draft=draft) as model:
        truncate(draft)
        with pytest.raises(skainet.ModelChangedError, match=draft.name):
            answer(model)


@on_posix
@pytest.mark.parametrize(
    "change",
    [
        lambda file: samples.write_gguf(file.with_name("new"), weights=OTHER).replace(file),
        lambda file: file.unlink(),
        lambda file: file.rename(file.with_name("moved")),
        lambda file: file.with_name("link").hardlink_to(file),
        lambda file: file.chmod(0o400),
        lambda file: file.open("r+b").close(),
    ],
    ids=["renamed over", "unlinked", "moved", "linked", "chmod", "opened"],
)
def test_a_file_whose_content_stays_keeps_working(change, tmp_path):
    file = samples.write_gguf(tmp_path / "m.gguf")
    fingerprint = skainet.fingerprint(file)
    with skainet.load(file) as model:
        expected = answer(model)
        change(file)
        model.clear_cache()
        assert (answer(model), model.fingerprint) == (expected, fingerprint)


TRUNCATE_AT_RANDOM = """
import os, random, shutil, sys, threading, skainet

original, file = sys.argv[1:]
skainet.load(original).close()
rng = random.Random(0)
for _ in range(30):
    shutil.copy(original, file)
    writer = threading.Timer(rng.uniform(0, 0.04), os.truncate, (file, 0))
    writer.start()
    try:
        with skainet.load(file) as model:
            while True:
                model.generate_batch(["a", "b"] * 8, ignore_eos=True)
    except skainet.ModelFileError:
        writer.join()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can make a writer wait")
def test_truncation_during_a_load_or_a_step_is_no_bus_error(tmp_path):
    files = samples.write_gguf(tmp_path / "original.gguf"), tmp_path / "m.gguf"
    subprocess.run([sys.executable, "-c", TRUNCATE_AT_RANDOM, *files], check=True, timeout=100)


def test_a_trace_replaces_no_file_of_a_model(tmp_path):
    folder = samples.write_folder(tmp_path / "folder", shards=3)
    for file in (samples.write_gguf(tmp_path / "blob"), *folder.iterdir()):
        before = file.read_bytes()
        with pytest.raises(skainet.ArgumentError, match="will not be replaced"):
            skainet.Trace().save(file)
        assert file.read_bytes() == before
    for _ in range(2):
        skainet.Trace().save(folder / "trace.json")
