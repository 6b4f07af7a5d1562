"""Windows replaces and deletes no file that is open or mapped, and spells paths its own way."""

import gc
import os
import signal
import threading
import time
from datetime import datetime

import click
import numpy as np
import pytest
from huggingface_hub import constants

import skainet
import tiny
from formats import samples
from skainet.formats.mapped import version_of
from skainet.runtime.store.folder import EntryFolder
from skainet_cli.jobs.results import open_results
from tiny import fixed_reply

SOURCE = tiny.model("llama", "hf")


@pytest.fixture
def model_file(tmp_path):
    folder = tmp_path / "модели 模型 é"
    folder.mkdir()
    return skainet.convert(SOURCE, folder / "ümlaut 😀.gguf")


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


def generate_and_close(path):
    with skainet.load(path, prefix_store=path.with_name("кэш")) as model:
        model.generate("hello " * 20, max_tokens=2)
    return model


def convert_beside(path):
    return skainet.convert(path, path.with_name("copy.gguf"), quantize="Q8_0")


@pytest.mark.usefixtures("no_collector")
@pytest.mark.parametrize(
    "call", [generate_and_close, convert_beside, skainet.inspect, skainet.plan, skainet.fingerprint]
)
def test_a_call_that_has_ended_keeps_no_file_open(model_file, call):
    kept = call(model_file)
    model_file.unlink()
    assert kept


def test_a_loaded_model_is_not_replaced_until_it_is_closed(model_file):
    before = model_file.read_bytes()
    with skainet.load(model_file), pytest.raises(skainet.SourceError, match="in use; close"):
        skainet.convert(SOURCE, model_file, quantize="Q8_0", overwrite=True)
    assert [path.read_bytes() for path in model_file.parent.iterdir()] == [before]
    skainet.convert(SOURCE, model_file, quantize="Q8_0", overwrite=True)
    assert model_file.stat().st_size < len(before)


def test_a_virus_scanner_is_waited_for(tmp_path):
    with skainet.atomically(tmp_path / "out") as draft:
        draft.write_bytes(b"whole")
        threading.Timer(0.1, draft.open("rb").close).start()
    assert (tmp_path / "out").read_bytes() == b"whole"


def test_ctrl_break_leaves_no_draft(tmp_path):
    with pytest.raises(SystemExit), skainet.atomically(tmp_path / "out") as draft, draft.open("wb"):
        signal.raise_signal(signal.SIGBREAK)
    assert not list(tmp_path.iterdir())


def test_a_loaded_model_is_not_half_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    folder = samples.write_folder(tmp_path / "models--owner--model" / "snapshots" / ("a" * 40))
    files = sorted(folder.iterdir())
    with skainet.load("owner/model"), pytest.raises(skainet.SourceError, match="in use; close"):
        skainet.remove("owner/model")
    assert sorted(folder.iterdir()) == files
    n_bytes = sum(file.stat().st_size for file in files)
    assert skainet.remove("owner/model").nbytes == n_bytes
    assert not folder.exists()


def test_a_path_may_have_a_drive_and_either_slash(model_file, monkeypatch):
    monkeypatch.chdir(model_file.parent.parent)
    relative = f"{model_file.parent.name}\\{model_file.name}"
    names = [model_file.as_posix(), relative, model_file.drive + relative, rf"\\?\{model_file}"]
    assert {skainet.fingerprint(name) for name in names} == {skainet.fingerprint(str(model_file))}


@pytest.mark.parametrize("name", [r"C:\x.gguf", "C:/x.gguf", r"owner\repo", "C:x/y", "what?.gguf"])
def test_a_missing_path_is_not_taken_for_a_name_on_the_hub(name):
    with pytest.raises(skainet.SourceError, match="no such file or folder"):
        skainet.load(name)


def test_a_write_is_noticed_though_its_time_is_set_back(tmp_path):
    with (tmp_path / "file").open("wb", buffering=0) as file:
        file.write(b"old")
        before = version_of(file.fileno())
        time.sleep(0.05)
        file.seek(0)
        file.write(b"new")
        os.utime(file.name, ns=(before.modified_ns, before.modified_ns))
        assert version_of(file.fileno()).changed_ns > before.changed_ns


def test_storing_an_entry_that_is_being_read_is_no_fault(tmp_path, caplog):
    folder, name, data = EntryFolder(tmp_path, 1 << 20), "a" * 64, np.ones(8, np.uint8)
    folder.write(name, data, time.time_ns())
    (entry,) = tmp_path.glob("*/*")
    with entry.open("rb"):
        folder.write(name, data, time.time_ns())
    assert (list(tmp_path.glob("*/*")), caplog.messages) == ([entry], [])


def test_a_running_jobs_results_can_be_read_but_not_written_by_another(tmp_path):
    path = tmp_path / "out.jsonl"
    with open_results(path, SOURCE) as results:
        results.add(0, "{}")
        assert path.read_bytes() == b"{}\n"
        with pytest.raises(click.ClickException, match="Another job"):
            open_results(path, SOURCE)


def test_a_template_may_ask_for_a_date_without_leading_zeros(tmp_path):
    template = "{{ messages[0].content }} {{ strftime_now('%-m %%-m') }}"
    folder = fixed_reply.write_model(template, "Hello", tmp_path)
    with skainet.load(folder) as model:
        ids = model.apply_chat_template([{"role": "user", "content": "When?"}])
    assert bytes(ids).decode() == f"When? {datetime.now().month} %-m"
