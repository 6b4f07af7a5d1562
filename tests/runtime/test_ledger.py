"""The models of a process share one ledger of memory."""

import gc
import shutil
from contextlib import closing

import pytest

import skainet
import tiny
from skainet.assembly.allocation import allocate
from skainet.assembly.preparation import prepare
from skainet.runtime import ledger, weights
from skainet.runtime.memory import claim
from skainet.runtime.plan import INTERPRETER_BYTES
from skainet.runtime.program import Segment


@pytest.fixture(autouse=True)
def _empty_ledger(monkeypatch):
    monkeypatch.setattr(ledger, "_promises", set())


@pytest.fixture
def other_file(synthetic_model, tmp_path):
    return shutil.copy(synthetic_model, tmp_path)


def test_a_plan_counts_what_another_model_has_not_touched(synthetic_model, other_file):
    def promised(path):
        return skainet.plan(path).promised_bytes

    first = prepare(synthetic_model)
    program, caches = allocate(first)
    with closing(program):
        at_first = promised(other_file)
        assert at_first == first.plan.model_bytes - first.plan.copied_weight_bytes
        assert promised(synthetic_model) == at_first - first.plan.mapped_weight_bytes
        assert skainet.plan(other_file, budget="1G").budget_bytes == 10**9
        claim(caches.values())
        for cache in caches.values():
            cache.fill(0)
        assert promised(other_file) == at_first - first.plan.cache_bytes
        program.run([Segment([1], 0, 1, {None: [0]})])
        assert promised(other_file) < at_first - first.plan.cache_bytes
    assert promised(other_file) == 0


def test_the_last_room_is_given_once_and_comes_back(synthetic_model, other_file, monkeypatch):
    monkeypatch.setattr(weights, "mapped_bytes", lambda *_: 0)  # which would only be paged
    needed = skainet.plan(synthetic_model).total_bytes
    monkeypatch.setattr(ledger, "available_bytes", lambda: int(1.2 * needed) - INTERPRETER_BYTES)
    first, second = prepare(synthetic_model), prepare(other_file)
    assert first.plan.fits and second.plan.fits
    started = allocate(first)
    with pytest.raises(skainet.InsufficientMemoryError, match="other loaded models; close one"):
        allocate(second)
    del started
    gc.collect()
    allocate(second)[0].close()


def test_closing_a_loaded_model_gives_its_share_back(other_file):
    with skainet.load(tiny.model("llama", "model.gguf")) as model:
        model.generate([1, 2], max_tokens=2)
        promised = skainet.plan(other_file).promised_bytes
        assert model.plan.mapped_weight_bytes < promised < model.plan.model_bytes
    assert skainet.plan(other_file).promised_bytes == 0


def test_a_load_that_fails_keeps_nothing(synthetic_model, other_file, monkeypatch):
    monkeypatch.setattr(weights, "bring_in", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        allocate(prepare(synthetic_model))
    assert skainet.plan(other_file).promised_bytes == 0
