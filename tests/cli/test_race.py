"""`skainet race`, and the report that people with other hardware send."""

import functools
import getpass
import json
import platform
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

import needs
import skainet
from skainet_cli import machine
from skainet_cli.racing import laps, report

MATMULS = ["Q4_K matmul, 1 row", "Q4_K matmul, 64 rows"]
RACES = [*MATMULS, "model prefill", "model decode"]


@pytest.fixture
def race(skainet_command, monkeypatch):
    """Gives the report of a race that is cut short."""
    small = functools.partial(skainet.write_random_model, width=256, n_layers=2)
    monkeypatch.setattr(skainet, "write_random_model", small)
    monkeypatch.setattr(machine, "_READ_BYTES", 1 << 20)
    monkeypatch.setattr(report, "_IDLE_SECONDS", 0.001)
    for name, value in {
        "_WEIGHT_SHAPE": (64, 256),
        "_MATMUL_SECONDS": 0,
        "_MODEL_TRIES": 2,
    }.items():
        monkeypatch.setattr(laps, name, value)
    return lambda *words: json.loads(
        skainet_command("race", "--json", "--encoding=Q4_K", "-n2", *words).stdout
    )


def test_the_report_needs_no_model_and_leaves_no_file(race, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    found = race()
    names = skainet.registry().available_names()
    assert [(lap["race"], lap["provider"]) for lap in found["results"]] == [
        (each, name) for each in RACES for name in names
    ]
    for lap in found["results"] + found["other_builds"]:
        is_the_reference = lap["provider"] == "scalar" and lap["race"] not in MATMULS
        assert lap["rate"] > 0 and lap["agrees"] is (None if is_the_reference else True)
    assert found["model"]["shape"]["llama.block_count"] == 2
    assert found["model"]["encodings"]["Q6_K"] == (512 + 2 * (64 + 1024)) * 210
    assert found["versions"]["skainet-core"] == skainet.__version__
    assert found["python"]["version"] == platform.python_version()
    assert found["memory"]["total_bytes"] == psutil.virtual_memory().total
    assert found["memory"]["bandwidth"][-1]["threads"] == found["threads"]
    assert found["cpu"]["name"] and found["cpu"]["features"]
    assert not list(tmp_path.iterdir())


def test_every_native_build_races_or_says_why_not(race):
    native = needs.module("skainet_backend_native")
    found = race("--backend=native")
    status = next(each for each in found["providers"] if each["name"] == "native")
    usable = native.usable_builds()
    assert [name for name, reason in status["builds"].items() if not reason] == usable
    assert status["compiler"].startswith(("GCC ", "clang "))
    others = [f"native:{name}" for name in usable if name != status["instruction_set"]]
    assert [lap["provider"] for lap in found["other_builds"]] == others * len(RACES)
    assert found["results"][-1]["tuning"]["prefetch"] in ("l2", "l1_twice", "streaming")


def test_a_build_can_be_named(race, skainet_command):
    needs.module("skainet_backend_native")
    found = race("--backend=native:portable")
    assert found["instruction_sets"] == {"native:portable": "portable"}
    assert not found["other_builds"]
    assert skainet.registry().chain("native:portable")[0].instruction_set() == "portable"
    assert "no such build" in skainet_command("race", "--backend=native:vax", status=1).stderr


def test_a_build_that_the_cpu_lacks_is_listed_and_refused(race, skainet_command, monkeypatch):
    library = needs.module("skainet_backend_native._native")
    builds = {"future": False} | library.builds()
    monkeypatch.setattr(library, "builds", lambda: builds)
    assert "does not support" in race("--backend=numpy")["providers"][0]["builds"]["future"]
    assert "does not support" in skainet_command("race", "--backend=native:future", status=1).stderr


def test_a_wrong_kernel_is_reported(race, monkeypatch):
    functions = skainet.registry().find("numpy").functions

    def negated(function):
        def wrong(op, call, *operands):
            return -function(op, call, *operands)

        return wrong

    for kind, function in functions.items():
        monkeypatch.setitem(functions, kind, negated(function))
    found = race("--backend=numpy", "--backend=scalar")["results"]
    assert [lap["agrees"] for lap in found if lap["provider"] == "numpy"] == [False] * len(RACES)
    assert found[0]["error"] == pytest.approx(2)


def test_the_report_names_no_user_host_or_folder(race, tiny, tmp_path, monkeypatch):
    for module, name in ((getpass, "getuser"), (platform, "node")):
        monkeypatch.setattr(module, name, lambda: "private")
    model = tmp_path / "private.gguf"
    model.write_bytes(Path(tiny).read_bytes())
    reason = f"its library did not load ({Path.home() / 'private' / 'libblas.so'}: no such file)"
    monkeypatch.setitem(skainet.registry()._reasons, "numpy", reason)
    text = json.dumps(race(model, "--backend=scalar"))
    assert "did not load (libblas.so: no such file)" in text
    assert "private" not in text and sys.prefix not in text


@pytest.mark.parametrize(
    ("reason", "shown"),
    [
        ("dlopen(/Some One/a.so, 2): tried '/b/a.so'", "dlopen(a.so, 2): tried 'a.so'"),
        (r"cannot load 'D:\Program Files (x86)\Some One\a.dll': 0x7e", "cannot load 'a.dll': 0x7e"),
        (r"no file \\host\share\a.dll", "no file a.dll"),
        ("it needs AVX2 and/or NEON", "it needs AVX2 and/or NEON"),
    ],
)  # fmt: skip
def test_paths_lose_their_folders(reason, shown):
    assert report.without_folders(reason) == shown


def test_a_racer_that_fails_does_not_cost_the_report(race, skainet_command, monkeypatch):
    def broken(*_):
        raise RuntimeError(f"no symbol in {Path.home() / 'private' / 'libblas.so'}")

    functions = skainet.registry().find("numpy").functions
    for kind in functions:
        monkeypatch.setitem(functions, kind, broken)
    found = race("--backend=numpy", "--backend=scalar")["results"]
    failures = {lap["race"]: lap["failure"] for lap in found if lap["provider"] == "numpy"}
    assert failures == dict.fromkeys([*MATMULS, "model"], "RuntimeError: no symbol in libblas.so")
    assert [lap["race"] for lap in found if lap["rate"]] == RACES
    chart = skainet_command("race", "--encoding=Q4_K", "--backend=numpy", "--backend=scalar")
    assert "numpy" not in chart.stdout and "numpy failed in Q4_K matmul, 1 row" in chart.stderr


def test_the_report_says_what_else_slows_the_machine(race, monkeypatch):
    battery = SimpleNamespace(power_plugged=False)
    monkeypatch.setattr(psutil, "sensors_battery", lambda: battery, raising=False)
    monkeypatch.setattr(psutil, "cpu_percent", lambda _: 40.0)
    assert race("--backend=scalar")["conditions"] == {"busy_share": 0.4, "is_on_battery": True}
