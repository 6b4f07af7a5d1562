"""What the Python code makes of macOS's answers, which are faked. These run on any system."""

import os
import sys
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from huggingface_hub import constants

import needs
import skainet
from skainet.formats import descriptors
from skainet.formats.hub.cache import RepositoryCache
from skainet.formats.mapped import MappedFile
from skainet.formats.vocabulary.templates import read_templates
from skainet.hardware import CoreKind, macos
from skainet.runtime import cgroups, memory

M3_PRO = {
    "machdep.cpu.brand_string": "Apple M3 Pro",
    "hw.physicalcpu": 11,
    "hw.logicalcpu": 11,
    "hw.nperflevels": 2,
    "hw.perflevel0.physicalcpu": 5,
    "hw.perflevel0.logicalcpu": 5,
    "hw.perflevel0.l1dcachesize": 128 << 10,
    "hw.perflevel0.l2cachesize": 16 << 20,
    "hw.perflevel1.physicalcpu": 6,
    "hw.perflevel1.logicalcpu": 6,
    "hw.perflevel1.l1dcachesize": 64 << 10,
}


def test_a_macs_cpu_is_described(sysctl, monkeypatch):
    sysctl |= M3_PRO
    listing = "hw.optional.arm.FEAT_I8MM: 1\nhw.optional.arm.FEAT_SME: 0\nhw.optional.neon: 1\n"
    monkeypatch.setattr(macos, "_optional_features", lambda: listing)
    kinds = CoreKind(5, 5, {"L1": 128 << 10, "L2": 16 << 20}), CoreKind(6, 6, {"L1": 64 << 10})
    assert macos.describe_cpu() == skainet.Cpu("Apple M3 Pro", ("FEAT_I8MM", "neon"), kinds)


@pytest.mark.parametrize(("n_levels", "fast"), [(2, 5), (None, 11)])
def test_the_tuner_may_keep_to_the_performance_cores(sysctl, n_levels, fast):
    cores = needs.module("skainet_backend_native.cores")
    sysctl |= M3_PRO | {"hw.nperflevels": n_levels}
    assert cores.fast_threads(macos.core_kinds(), 11) == fast
    assert cores.affinities(macos.core_kinds()) == []


def test_rosetta_gives_a_warning(sysctl):
    sysctl["sysctl.proc_translated"] = 1
    with pytest.warns(skainet.SlowBackendWarning, match="Python for Apple silicon"):
        skainet.matmul(np.ones(4), np.ones((2, 4)), backend="numpy")


@pytest.mark.parametrize(("free_and_inactive", "expected"), [(100, 1110), (2000, 2000)])
def test_files_pages_count_as_available(sysctl, monkeypatch, free_and_inactive, expected):
    pages = {"free": 10, "purgeable": 100, "pageable_external": 1000, "pageable_internal": 9000}
    sysctl |= {f"vm.page_{kind}_count": count for kind, count in pages.items()}
    found = SimpleNamespace(available=free_and_inactive << 14)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: found)
    monkeypatch.setattr(cgroups, "memory_headroom", lambda: None)
    monkeypatch.setattr(memory, "sys", SimpleNamespace(platform="darwin"))
    assert memory.available_bytes() == expected << 14


@pytest.mark.skipif(os.name != "posix", reason="Windows has no such limit")
def test_many_files_can_be_mapped_under_a_limit_of_256(tmp_path):
    import resource

    (tmp_path / "shard").write_bytes(b"x")
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, before[1]))
    try:
        mapped = [MappedFile(tmp_path / "shard") for _ in range(200)]
        assert b"".join(mapped) == b"x" * 200
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)


def test_a_file_is_flushed_fully_before_it_takes_its_name(tmp_path, monkeypatch):
    path, calls = tmp_path / "model.gguf", []

    def fcntl(_descriptor, command):
        calls.append((command, path.exists()))
        raise OSError("this file system cannot")

    monkeypatch.setitem(sys.modules, "fcntl", SimpleNamespace(fcntl=fcntl, F_FULLFSYNC=51))
    monkeypatch.setattr(descriptors, "sys", SimpleNamespace(platform="darwin"))
    with skainet.atomically(path) as draft:
        draft.write_text("whole")
    assert calls == [(51, False)] and path.read_text() == "whole"


def test_finders_files_in_the_hubs_cache_are_no_revisions(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    for folder in ("refs", "snapshots"):
        (tmp_path / "models--a--b" / folder).mkdir(parents=True)
        (tmp_path / "models--a--b" / folder / ".DS_Store").write_bytes(b"\0\0\0\1Bud1")
    cache = RepositoryCache("a/b")
    assert (cache.refs(), cache.snapshots()) == ({}, [])


def test_the_shadow_of_a_file_on_a_memory_stick_is_no_second_model(tmp_path):
    skainet.write_random_model(tmp_path / "model.gguf", width=256, n_layers=1)
    (tmp_path / "._model.safetensors").write_bytes(b"\0\5\x16\7")
    assert skainet.inspect(tmp_path).architecture == "llama"


def test_the_shadow_of_a_chat_template_is_no_template(tmp_path):
    folder = tmp_path / "additional_chat_templates"
    folder.mkdir()
    (folder / "rag.jinja").write_text("Hi")
    (folder / "._rag.jinja").write_bytes(b"\0\5\x16\7\xb0")
    assert read_templates(tmp_path) == {"rag": "Hi"}
