"""The memory policy during a load. One real node stands in for several."""

import os
import sys
from pathlib import Path

import pytest

import skainet
import tiny
from skainet.runtime import numa, weights

MAPS = Path("/proc/thread-self/numa_maps")
pytestmark = pytest.mark.skipif(not MAPS.exists(), reason=f"{sys.platform} shows no NUMA policy")


def policy():
    return MAPS.read_text().split()[1].partition(":")[0]


@pytest.mark.parametrize(
    ("n_nodes", "is_ours", "expected"),
    [(1, True, "default"), (2, True, "interleave"), (2, False, "default")],
)
def test_weights_are_interleaved_over_the_nodes_whose_cpus_we_have(
    n_nodes, is_ours, expected, tmp_path, monkeypatch
):
    cpus = [min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0)) + (not is_ours)]
    for node in range(n_nodes):
        (tmp_path / f"node{node}" / f"cpu{cpus[node]}").mkdir(parents=True)
    monkeypatch.setattr(numa, "_NODES", tmp_path)
    seen = set()
    monkeypatch.setattr(weights, "fault_in", lambda _: seen.add(policy()))
    skainet.load(tiny.model("llama", "model.gguf"), context=64).close()
    assert seen == {expected}
    assert policy() == "default"
