"""What the Python code makes of macOS's answers, which are faked. These run on any system."""

import numpy as np
import pytest

import needs
import skainet
from skainet.hardware import CoreKind, macos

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
