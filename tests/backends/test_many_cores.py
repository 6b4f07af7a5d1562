"""How native steps split among more threads than this machine has, and that the bits stay."""

import os
from pathlib import Path

import numpy as np
import pytest

import needs
from skainet.graph import PAGE_TOKENS, Builder, KVCache, Limits, ops
from skainet.hardware import linux
from skainet.runtime.lowering import lower
from skainet.runtime.program import Program, Segment
from skainet.testing import conformance_cases, random_weight
from skainet.testing.replay import Replay, all_at_once, ragged

backend = needs.module("skainet_backend_native")
runner = needs.module("skainet_backend_native.runner")
tuning = needs.module("skainet_backend_native.tuning")
cores = needs.module("skainet_backend_native.cores")
NATIVE = backend.NativeProvider()
L2, STREAMING = tuning.Prefetch.L2, tuning.Prefetch.STREAMING
CASES = [
    case
    for case in conformance_cases(NATIVE)
    if all(NATIVE.takes(node.op) for node in case.graph.nodes)
]
EXTREMES = [
    tuning.Tuning(64, task_values=1, prefetch=L2, lead_bytes=0, direct_rows=8, batch_bytes=1),
    tuning.Tuning(7, task_values=512, prefetch=STREAMING, lead_bytes=8192, direct_rows=0),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_no_tuning_changes_a_bit(case, monkeypatch):
    providers, replay = [NATIVE] * len(case.graph.nodes), Replay(case)
    expected = replay.run(providers, all_at_once(case), 1).results
    for extreme, cut in zip(EXTREMES, (ragged, all_at_once), strict=True):
        monkeypatch.setattr(runner, "default_tuning", lambda *_, extreme=extreme: extreme)
        results = replay.run(providers, cut(case), extreme.threads).results
        assert all(results[name].tobytes() == expected[name].tobytes() for name in expected)


def one_row(graph, threads, position=0):
    """A program that has run one row, at the end of caches of random values."""
    rng, n_pages = np.random.default_rng(0), position // PAGE_TOKENS + 1
    caches = {
        cache: rng.standard_normal((n_pages, *cache.unit_shape), np.float32).astype(np.float16)
        for cache in graph.caches
    }
    lowered = lower(graph, [NATIVE] * len(graph.nodes), Limits(position + 1, 1, 1, 1), threads)
    program = Program(lowered, caches)
    for values in program.inputs.values():
        values[:] = rng.standard_normal(values.shape)
    tables = {None: range(n_pages)} if caches else {}
    program.run([Segment([0], position, 1, tables)])
    return program


def task_counts(program, threads):
    """For each kernel, the number of tasks in each of its jobs."""
    return [list(map(len, jobs)) for jobs in program.runners[0].time_tasks(threads)]


def test_attention_splits_a_cache_that_is_too_long_for_its_scratch():
    b = Builder()
    op = ops.Attention(KVCache("kv", 1, 128), 12, 0.1)
    graph = b.finish_all_rows(y=b.attention(op, b.input(12 * 128), b.input(128), b.input(128)))
    alone, split = (one_row(graph, threads, 49_151) for threads in (1, 5))
    assert split.results["y"].tobytes() == alone.results["y"].tobytes()
    tiles = task_counts(split, 5)[-1][::2]  # each round's tiles are followed by their merge
    assert len(tiles) > 1 and sum(tiles) == 49_152 // 256


def test_a_narrow_matmul_and_the_candidates_have_a_task_for_each_of_64_threads():
    b = Builder()
    narrow = b.matmul(b.input(256), random_weight("Q4_K", (1024, 256)))
    ids, _, _ = b.candidates(b.input(524_288), 64)
    _, matmul, candidates = task_counts(one_row(b.finish_all_rows(y=narrow, ids=ids), 2), 64)
    assert matmul in ([64], [128], [256])  # a task for each vector of 16, 8 or 4 outputs
    assert candidates == [64, 1]


@pytest.fixture
def devices(tmp_path, monkeypatch):
    """Call it with files by path, which then stand for /sys/devices on a machine of 6 CPUs."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(6)), raising=False)

    def find(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        return linux.core_kinds(tmp_path)

    return find


def test_intels_efficiency_cores_come_after_one_worker_for_each_performance_core(devices):
    siblings = ["0-1", "0-1", "2-3", "2-3", "4", "5"]
    files = {f"system/cpu/cpu{i}/topology/thread_siblings_list": s for i, s in enumerate(siblings)}
    found = devices(files | {"cpu_atom/cpus": "4-5"})
    assert cores.affinities(found) == [(0, 1, 2, 3), (0, 1, 2, 3), (4, 5), (4, 5)]
    assert [cores.fast_threads(found, threads) for threads in (1, 4)] == [1, 2]


@pytest.mark.parametrize(
    ("capacities", "slow"), [([400, 400, 400, 870, 870, 1024], (0, 1, 2)), ([1024] * 6, ())]
)
def test_arms_little_cores_are_known_by_their_capacity(devices, capacities, slow):
    files = {f"system/cpu/cpu{i}/cpu_capacity": value for i, value in enumerate(capacities)}
    assert cores.affinities(devices(files))[3:] == [slow] * len(slow)


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs Linux's affinity masks")
def test_a_worker_keeps_to_its_cpus(monkeypatch):
    def threads():
        return {int(path.name) for path in Path("/proc/self/task").iterdir()}

    cpu, before = max(os.sched_getaffinity(0)), threads()
    monkeypatch.setattr(runner, "shared_pool", lambda: runner._native.Pool([[], [cpu]]))
    b = Builder()
    graph = b.finish_all_rows(y=b.matmul(b.input(256), random_weight("Q4_K", (256, 256))))
    program = one_row(graph, 2)
    (worker,) = threads() - before
    assert os.sched_getaffinity(worker) == {cpu}
    program.close()
    assert worker not in threads()
