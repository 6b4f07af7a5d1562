import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import skainet
import tiny
from runtime import synthetic
from skainet.assembly import preparation
from skainet.assembly.allocation import allocate
from skainet.assembly.preparation import prepare
from skainet.runtime import ledger, weights
from skainet.runtime.caches.layout import CacheLayout
from skainet.runtime.counts import parse_size
from skainet.runtime.plan import INTERPRETER_BYTES

pytestmark = pytest.mark.filterwarnings("ignore::skainet.SlowBackendWarning")

KV_BYTES_PER_TOKEN = synthetic.LAYERS * 2 * synthetic.KV_WIDTH * 2


@pytest.fixture
def leave(monkeypatch):
    """Pretend that the machine has a budget of so many bytes, and no other model."""
    monkeypatch.setattr(ledger, "_promises", set())
    return lambda nbytes: monkeypatch.setattr(
        ledger, "available_bytes", lambda: nbytes - INTERPRETER_BYTES
    )


def test_the_parts_are_the_files_and_the_caches_sizes(synthetic_model):
    plan = skainet.plan(synthetic_model, context=2048)
    assert plan.weight_bytes == pytest.approx(synthetic_model.stat().st_size, rel=0.001)
    assert plan.cache_bytes == (2048 + 32) * KV_BYTES_PER_TOKEN
    parts = plan.weight_bytes + plan.cache_bytes + plan.slab_bytes + plan.overhead_bytes
    assert json.loads(json.dumps(plan.to_dict()))["total_bytes"] == parts


def test_views_of_one_tensor_count_once():
    stored = skainet.PackedTensor.from_array(np.zeros((8, 4)), "fused")
    views = stored.rows(0, 2), stored.rows(2, 8), stored.reshaped(4, 8), stored
    assert weights.view_bytes(views, {"fused": stored}) == 128
    assert weights.view_bytes(views[:1], {"fused": stored}) == 32


@pytest.mark.parametrize("quantize", [None, "Q8_0"])
def test_planning_reads_no_tensor_data(synthetic_model, monkeypatch, quantize):
    opened = preparation.open_checkpoint(synthetic_model)
    unreadable = {
        name: replace(tensor, read=lambda: pytest.fail("a tensor was read"))
        for name, tensor in opened.tensors.items()
    }
    monkeypatch.setattr(
        preparation, "open_checkpoint", lambda *_, **__: replace(opened, tensors=unreadable)
    )
    assert skainet.plan(synthetic_model, quantize=quantize, context=512, budget="1M").suggestions


def test_a_tied_table_is_quantized_once(synthetic_model):
    plan = skainet.plan(synthetic_model, quantize="Q8_0")
    values = skainet.inspect(synthetic_model).n_parameters
    assert plan.copied_weight_bytes == pytest.approx(values * 34 / 32, rel=0.01)


def test_a_draft_adds_its_own_memory(synthetic_model):
    alone = skainet.plan(synthetic_model, context=512)
    both = skainet.plan(synthetic_model, context=512, draft=synthetic_model)
    assert both.total_bytes - alone.total_bytes == both.draft_bytes == alone.model_bytes


def test_an_8_bit_cache_is_planned_at_its_size(synthetic_model):
    wide = skainet.plan(synthetic_model, context=512)
    narrow = skainet.plan(synthetic_model, context=512, kv_type="q8_0")
    assert (wide.kv_type, narrow.kv_type) == ("F16", "Q8_0")
    assert narrow.cache_bytes == wide.cache_bytes * 34 // 64
    with pytest.raises(skainet.ArgumentError, match="kv_type must be F16 or Q8_0, not 'Q4_0'"):
        skainet.plan(synthetic_model, kv_type="Q4_0")


def test_each_suggestion_saves_what_it_says(synthetic_model):
    options = {"context": 4096, "cache_tokens": 8192, "draft": synthetic_model, "quantize": "F16"}
    budget = skainet.plan(synthetic_model, **options).total_bytes - 40_000_000
    plan = skainet.plan(synthetic_model, budget=budget, **options)
    assert not plan.fits
    assert len(plan.suggestions) == 6
    assert {suggestion.fits for suggestion in plan.suggestions} == {True, False}
    for suggestion in plan.suggestions:
        smaller = skainet.plan(synthetic_model, budget=budget, **options | suggestion.options)
        assert plan.total_bytes - smaller.total_bytes == suggestion.saves_bytes
        assert smaller.fits == suggestion.fits


def test_a_plan_that_cannot_fit_is_refused_before_anything_is_allocated(
    synthetic_model, leave, monkeypatch
):
    leave(skainet.plan(synthetic_model, context=8192).unpageable_bytes - 1)
    monkeypatch.setattr(CacheLayout, "allocate", lambda *_, **__: pytest.fail("it allocated"))
    monkeypatch.setattr(weights, "bring_in", lambda *_, **__: pytest.fail("it read weights"))
    with pytest.raises(
        skainet.InsufficientMemoryError, match=r"needs \d+ MB.*context of 4096 saves"
    ):
        allocate(prepare(synthetic_model, context=8192))


@pytest.mark.parametrize("options", [{}, {"context": 512}])
def test_weights_that_exceed_the_memory_stay_on_disk(
    synthetic_model, leave, monkeypatch, caplog, options
):
    leave(skainet.plan(synthetic_model, context=512).unpageable_bytes)
    monkeypatch.setattr(weights, "fault_in", lambda _: pytest.fail("it forced weights in"))
    prepared = prepare(synthetic_model, **options)
    assert prepared.plan.can_load and not prepared.plan.fits
    allocate(prepared)[0].close()
    assert "read from disk as they are used" in caplog.text


def test_paged_weights_leave_room_for_a_useful_context(synthetic_model, monkeypatch):
    monkeypatch.setattr(weights, "mapped_bytes", lambda *_: 10**12)
    plan = skainet.plan(synthetic_model, budget="8G")
    assert (plan.context, plan.fits, plan.can_load) == (synthetic.TRAINED_CONTEXT, False, True)


def test_the_default_context_is_the_trained_one_or_what_fits(synthetic_model, leave):
    plan = skainet.plan(synthetic_model)
    assert (plan.context, plan.committed) == (synthetic.TRAINED_CONTEXT, False)
    leave(plan.total_bytes - 1)
    shorter = skainet.plan(synthetic_model)
    assert (shorter.context, shorter.fits) == (4096, True)


def test_cache_tokens_alone_commits_and_limits_the_context(synthetic_model):
    plan = skainet.plan(synthetic_model, cache_tokens=300)
    assert (plan.context, plan.cache_tokens, plan.committed) == (300, 300, True)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"context": 0}, "context must be"),
        ({"context": 2.5}, "context must be"),
        ({"context": True}, "context must be"),
        ({"context": 64, "cache_tokens": 32}, "cannot hold"),
        ({"cache_tokens": "many"}, "cache_tokens must be"),
        ({"threads": -1}, "threads must be"),
        ({"backend": 3}, "backend must be"),
        ({"backend": "absent"}, "absent"),
        ({"quantize": "Q9"}, "Q9"),
        ({"budget": "plenty"}, "not a size"),
        ({"budget": -1}, "not a size"),
    ],
)
def test_a_bad_option_is_named(synthetic_model, options, words):
    with pytest.raises(skainet.SkainetError, match=words):
        skainet.plan(synthetic_model, **options)


@pytest.mark.parametrize(
    ("text", "nbytes"),
    [("1.3G", 1_300_000_000), (" 800 mb", 800_000_000), ("2GiB", 2 << 30), (1e9, 10**9), ("7", 7)],
)
def test_sizes(text, nbytes):
    assert parse_size(text) == nbytes


@pytest.mark.parametrize("family", ["gemma3", "gemma4", "lfm2", "phi3", "qwen35-moe"])
@pytest.mark.parametrize("source", ["model.gguf", "hf"])
def test_every_kind_of_cache_and_view_is_planned_as_it_is_allocated(family, source):
    prepared = prepare(tiny.model(family, source), context=2048)
    program, caches = allocate(prepared)
    program.close()
    plan = prepared.plan
    assert plan.cache_bytes == sum(array.nbytes for array in caches.values())
    assert plan.slab_bytes == program.slab.nbytes
    stored = sum(tensor.nbytes for tensor in prepared.checkpoint.tensors.values())
    assert plan.weight_bytes == pytest.approx(stored, rel=0.02)


GROWTH = """
import json, sys, psutil
from skainet.assembly.allocation import allocate
from skainet.assembly.preparation import prepare
prepared = prepare(sys.argv[1], **json.loads(sys.argv[2]))
before = psutil.Process().memory_info().rss
started = allocate(prepared)
print(psutil.Process().memory_info().rss - before)
"""


@pytest.mark.parametrize(
    ("options", "resident"),
    [
        ({}, "weight_bytes"),
        ({"context": 8192}, "model_bytes"),
        ({"context": 8192, "quantize": "Q8_0"}, "model_bytes"),
    ],
)
def test_what_a_load_makes_resident(synthetic_model, options, resident):
    command = [sys.executable, "-Wignore", "-c", GROWTH, synthetic_model, json.dumps(options)]
    planned = getattr(skainet.plan(synthetic_model, **options), resident)
    assert int(subprocess.check_output(command)) == pytest.approx(planned, abs=6e6)


RESIDENT = """
import sys, psutil, skainet
model = skainet.load(sys.argv[1], context=4096)
model.generate("hello", max_tokens=40, ignore_eos=True)
print(psutil.Process().memory_info().rss)
"""


@pytest.mark.parametrize("family", ["gemma3", "qwen35"])
def test_the_total_is_within_a_tenth_for_window_and_recurrent_caches(family):
    path = tiny.model(family, "model.gguf")
    resident = int(subprocess.check_output([sys.executable, "-c", RESIDENT, path]))
    assert skainet.plan(path, context=4096).total_bytes == pytest.approx(resident, rel=0.1)
