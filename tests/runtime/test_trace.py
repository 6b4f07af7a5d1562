import gc
import json
import time

import pytest

import skainet
import tiny
from runtime import synthetic
from runtime.harness import PROMPT, decode
from skainet.assembly.allocation import allocate
from skainet.assembly.preparation import prepare
from skainet.runtime.program import Segment
from skainet.runtime.tracing.events import Label

pytestmark = pytest.mark.filterwarnings("ignore::skainet.SlowBackendWarning")


def traced(path, steps, trace=None, **options):
    trace = trace or skainet.Trace()
    program, _ = allocate(prepare(path, context=1056, trace=trace, **options))
    list(decode(program, steps))
    program.close()
    return trace


def of_kind(trace, kind, step=None):
    return [event for event in trace.events if (event.kind, event.step) == (kind, step)]


@pytest.fixture(scope="module", params=skainet.registry().available_names())
def run(request, synthetic_model):
    return request.param, traced(synthetic_model, 1, backend=request.param)


def test_phases_cover_the_load_and_each_step(run):
    _, trace = run
    load = [event.name for event in of_kind(trace, "phase")]
    assert load == ["header", "plan", "weights", "caches", "compile"]
    steps = [(e.name, e.rows, e.scope) for step in (0, 1) for e in of_kind(trace, "phase", step)]
    assert steps == [("prefill", len(PROMPT), "forward"), ("decode", 1, "forward")]


def test_kernels_follow_each_other_within_their_step(run):
    _, trace = run
    (step,) = of_kind(trace, "phase", 1)
    end = step.start_ns
    for kernel in sorted(of_kind(trace, "kernel", 1), key=lambda e: (e.start_ns, e.duration_ns)):
        assert end <= kernel.start_ns <= kernel.start_ns + kernel.duration_ns
        end = kernel.start_ns + kernel.duration_ns
    assert step.start_ns < end <= step.start_ns + step.duration_ns


def test_a_decode_step_reads_each_weight_once(run, synthetic_model):
    backend, trace = run
    kernels = of_kind(trace, "kernel", 1)
    read = sum(kernel.nbytes for kernel in kernels)
    assert read == pytest.approx(skainet.inspect(synthetic_model).nbytes, rel=0.001)
    head = max(kernels, key=lambda kernel: kernel.nbytes)
    assert (head.tensor, head.encoding, head.rows) == ("token_embd.weight", "Q6_K", 1)
    assert head.provider == backend


def test_only_the_chosen_experts_count_as_read():
    path = tiny.model("qwen3-moe", "model.gguf")
    info = skainet.inspect(path)
    share = info.metadata["qwen3moe.expert_used_count"] / info.metadata["qwen3moe.expert_count"]
    stacks = sum(tensor.nbytes for tensor in info.tensors if "_exps" in tensor.name)
    kernels = of_kind(traced(path, 1), "kernel", 1)
    read = sum(kernel.nbytes for kernel in kernels if "_exps" in (kernel.tensor or ""))
    assert read == pytest.approx(stacks * share)


def test_quantizing_at_load_shows_as_adapters(synthetic_model):
    adapters = of_kind(traced(synthetic_model, 0, quantize="Q8_0"), "adapter")
    (table,) = (event for event in adapters if event.tensor == "token_embd.weight")
    assert (table.name, table.scope) == ("Q6_K to Q8_0", "model")
    assert table.nbytes == synthetic.VOCABULARY * synthetic.WIDTH * 34 // 32


def test_what_is_allocated_is_released(synthetic_model):
    trace = traced(synthetic_model, 0)
    gc.collect()
    scopes = {event.name: event.scope for event in of_kind(trace, "allocation")}
    assert scopes.pop("slab") == "forward"
    assert set(scopes.values()) == {"model"}
    assert trace.live_bytes == 0


@pytest.mark.parametrize("capacity", [1, 10, 100])
def test_a_full_trace_keeps_the_load_and_the_latest_events(synthetic_model, capacity):
    trace = traced(synthetic_model, 3, skainet.Trace(capacity))
    inside = [event for event in trace.events if event.step is not None and event.kind != "phase"]
    assert len(inside) == capacity
    assert inside[-1].step == 3
    assert trace.dropped > 0
    assert trace.events[0].name == "header"


def test_an_untraced_step_reads_no_clock(synthetic_model, monkeypatch):
    program, _ = allocate(prepare(synthetic_model, context=64))
    clocks = []
    monkeypatch.setattr(type(program.runners[0]), "__call__", lambda _, clock: clocks.append(clock))
    monkeypatch.setattr(type(program.runners[0]), "tune", lambda _: None)
    program.run([Segment([1], 0, 1, {None: [0]})])
    assert clocks == [None] * len(program.runners)


def test_the_export_has_a_users_own_phase_in_microseconds(tmp_path):
    trace = skainet.Trace()
    with trace.phase("mine"):
        time.sleep(0.002)
    trace.save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    (mine,) = (event for event in events if event["name"] == "mine")
    assert mine["dur"] == pytest.approx(trace.events[0].duration_ns / 1000, abs=0.125)


def test_an_unwritable_path_is_named(tmp_path):
    with pytest.raises(skainet.SkainetError, match="absent"):
        skainet.Trace().save(tmp_path / "absent" / "trace.json")


def test_phases_that_cross_are_exported_as_slices_that_nest(tmp_path):
    trace = skainet.Trace()
    first, second = (
        trace.span(Label("phase", "a", "model")),
        trace.span(Label("phase", "b", "model")),
    )
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
    trace.save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    a, inside, after = (event for event in events if event["ph"] == "X")
    assert inside["ts"] + inside["dur"] == a["ts"] + a["dur"] == after["ts"]
    whole = trace.events[1].duration_ns / 1000
    assert inside["dur"] + after["dur"] == pytest.approx(whole, abs=0.125)
