import os

import psutil
import pytest

import skainet
from skainet.runtime import cgroups, threads
from skainet.runtime.memory import available_bytes, reserve
from skainet.runtime.threads import thread_count


@pytest.fixture
def control_groups(tmp_path, monkeypatch):
    """Stands in for /proc/self/cgroup and /sys/fs/cgroup, on a machine of 64 usable cores."""
    monkeypatch.delenv("SKAINET_THREADS", raising=False)
    monkeypatch.setattr(threads, "_physical_cores", lambda: 64)
    monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(cgroups, "MOUNT", tmp_path)
    monkeypatch.setattr(cgroups, "MEMBERSHIP", tmp_path / "membership")

    def lay_out(membership, files):
        for name, text in {"membership": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")

    return lay_out


def version_1(quota):
    return {"cpu,cpuacct/cpu.cfs_quota_us": quota, "cpu,cpuacct/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "1000 100000"}, 1),
        ("0::/pod/app", {"pod/cpu.max": "200000 100000", "pod/app/cpu.max": "800000 100000"}, 2),
        ("3:cpuset:/\n2:cpu,cpuacct:/docker/mounted-as-root", version_1("400000"), 4),
        ("2:cpu,cpuacct:/", version_1("-1"), 64),
    ],
)
def test_the_default_follows_the_cpu_quota(control_groups, membership, files, expected):
    control_groups(membership, files)
    assert thread_count() == expected


def test_the_default_follows_affinity_without_control_groups(control_groups, monkeypatch):
    monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda _: [0, 5, 7])
    assert thread_count() == 3


def test_the_default_is_within_this_machine(monkeypatch):
    monkeypatch.delenv("SKAINET_THREADS", raising=False)
    assert 1 <= thread_count() <= os.cpu_count()


def test_an_argument_beats_the_environment(monkeypatch):
    monkeypatch.setenv("SKAINET_THREADS", " 5 ")
    assert (thread_count(), thread_count(3)) == (5, 3)


@pytest.mark.parametrize("setting", ["many", "0", "-2", "1.5"])
def test_a_bad_setting_is_named(monkeypatch, setting):
    monkeypatch.setenv("SKAINET_THREADS", setting)
    with pytest.raises(skainet.ArgumentError, match="SKAINET_THREADS"):
        thread_count()


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/job",
            {
                "job/memory.max": "1000000",
                "job/memory.current": "900000",
                "job/memory.stat": "anon 400000\nactive_file 200000\ninactive_file 300000",
            },
        ),
        (
            "4:memory:/job",
            {
                "memory/memory.limit_in_bytes": "9223372036854771712",
                "memory/job/memory.limit_in_bytes": "1000000",
                "memory/job/memory.usage_in_bytes": "900000",
                "memory/job/memory.stat": "inactive_file 1\ntotal_inactive_file 500000",
            },
        ),
    ],
)
def test_available_memory_counts_the_limit_and_cached_files(control_groups, membership, files):
    control_groups(membership, files)
    assert available_bytes() == 600_000


def test_a_python_built_without_huge_pages_still_reserves(monkeypatch):
    monkeypatch.delattr("mmap.MADV_HUGEPAGE", raising=False)
    assert reserve(10_000, huge_pages=True).tobytes() == bytes(10_000)
