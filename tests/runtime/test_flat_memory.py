"""The promises of flat memory over 1000 steps, and for each a planted fault that breaks it."""

import functools
import json
import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

import needs
from runtime.harness import WARM_UP

HERE = Path(__file__).parent

pytestmark = pytest.mark.usefixtures("native")


def run_harness(*arguments, env=None):
    command = [sys.executable, HERE / "harness.py", *arguments]
    return json.loads(subprocess.check_output(command, env=env))


@pytest.fixture(scope="module")
def report_of(synthetic_model, tmp_path_factory):
    @functools.cache
    def report(*arguments):
        path = tmp_path_factory.mktemp("harness") / "trace.json"
        found = run_harness(synthetic_model, path, *arguments)
        events = json.loads(path.read_text())["traceEvents"]
        return found | {"trace": [event for event in events if event.get("cat") != "kernel"]}

    return report


def live_bytes_are_flat(report):
    assert report["live"]["last"] == pytest.approx(report["live"]["warm"], rel=0.01)


def resident_bytes_are_flat(report):
    assert report["resident"]["last"] == pytest.approx(report["resident"]["warm"], rel=0.01)


def steps_allocate_nothing(report):
    assert report["allocations"] == 0


def steps_adapt_no_weight(report):
    assert report["adapters"] == 0


def plan_matches_live_bytes(report):
    assert report["planned"] == pytest.approx(report["live"]["last"], rel=0.1)


def plan_matches_resident_growth(report):
    growth = report["resident"]["last"] - report["resident"]["before"]
    assert report["planned"] == pytest.approx(growth, rel=0.1)


def each_scope_has_one_track(report):
    events = report["trace"]
    tracks = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    assert sorted(tracks.values()) == ["forward scope", "model scope"]
    assert {tracks[e["tid"]] for e in events if e["name"] == "weights"} == {"model scope"}
    assert {tracks[e["tid"]] for e in events if e["name"] == "decode"} == {"forward scope"}


def counter_is_flat(report):
    events = report["trace"]
    warm = min(e["ts"] for e in events if e.get("args", {}).get("step") == WARM_UP)
    samples = [e["args"]["bytes"] for e in events if e["name"] == "live bytes" and e["ts"] > warm]
    assert len(samples) >= report["warm_steps"]
    assert len(set(samples)) == 1


BROKEN_BY = [
    (live_bytes_are_flat, ["--fault=leak"]),
    (resident_bytes_are_flat, ["--fault=untraced leak"]),
    (steps_allocate_nothing, ["--fault=temporary", "--steps=60"]),
    (steps_adapt_no_weight, ["--backend=numpy", "--steps=2"]),
    (plan_matches_live_bytes, ["--fault=unplanned buffer", "--steps=60"]),
    (plan_matches_resident_growth, ["--fault=untraced buffer", "--steps=60"]),
    (counter_is_flat, ["--fault=leak"]),
]


def test_the_trace_holds_the_whole_run(report_of):
    assert (report_of()["warm_steps"], report_of()["dropped"]) == (1000 - WARM_UP + 1, 0)


@pytest.mark.parametrize("promise", [each_scope_has_one_track, *dict(BROKEN_BY)])
def test_promise_holds_over_1000_steps(report_of, promise):
    promise(report_of())


@pytest.mark.parametrize(("promise", "fault"), BROKEN_BY)
def test_a_planted_fault_breaks_the_promise(report_of, promise, fault):
    report = report_of(*fault)
    with pytest.raises(AssertionError):
        promise(report)


def test_steps_on_the_models_track_are_noticed(report_of):
    events = report_of()["trace"]
    model_track = next(event["tid"] for event in events if event["name"] == "weights")
    drifted = [e | {"tid": model_track} if e["name"] == "decode" else e for e in events]
    with pytest.raises(AssertionError):
        each_scope_has_one_track({"trace": drifted})


@pytest.fixture(scope="module")
def counting_mallocs(tmp_path_factory):
    if platform.libc_ver()[0] != "glibc" or "LD_PRELOAD" in os.environ:
        pytest.skip("counts calls by standing in for glibc's own malloc")
    library = tmp_path_factory.mktemp("mallocs") / "count_mallocs.so"
    build = [needs.program("cc"), "-shared", "-fPIC", "-o", library, HERE / "count_mallocs.c"]
    subprocess.run(build, check=True)
    return os.environ | {"LD_PRELOAD": str(library)}


def test_native_steps_never_call_malloc(synthetic_model, counting_mallocs):
    calls = run_harness(synthetic_model, env=counting_mallocs)
    assert calls["in_all"] > 0
    assert calls["in_steps"] == 0


def test_a_planted_malloc_is_counted(synthetic_model, counting_mallocs):
    calls = run_harness(synthetic_model, "--fault=malloc", "--steps=20", env=counting_mallocs)
    assert calls["in_steps"] >= 20
