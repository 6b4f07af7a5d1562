"""Runs a model with a trace, and works out the figures of `skainet decode` from that."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

import skainet
from skainet_cli import speed
from skainet_cli.machine import peak_resident_bytes, plain_read_rate
from skainet_cli.options import ModelSpec

PROMPT = "The keeper of the lighthouse climbed the stairs each evening, lit the lamp, and"
WARM_STEP = 50
_N_SLOWEST = 6

Figures = dict[str, Any]


def _memory(steps: Sequence[skainet.TraceEvent], plan: skainet.MemoryPlan) -> Figures:
    warm_step = min(WARM_STEP, len(steps))
    warm, last = steps[warm_step - 1], steps[-1]
    return {
        "warm_step": warm_step,
        "rss_at_warm_step_bytes": warm.resident_bytes,
        "rss_at_last_step_bytes": last.resident_bytes,
        "live_at_warm_step_bytes": warm.live_bytes,
        "live_at_last_step_bytes": last.live_bytes,
        "plan_total_bytes": plan.total_bytes,
        "plan_over_actual": (plan.total_bytes - plan.on_use_bytes) / last.resident_bytes,
    }


def _whole_steps(
    events: Sequence[skainet.TraceEvent], steps: Sequence[skainet.TraceEvent]
) -> tuple[int, list[skainet.TraceEvent]]:
    """How many of the steps still have all their events, and those events."""
    inside = [event for event in events if event.step is not None and event.kind != "phase"]
    oldest = inside[0].step  # a full trace has dropped the start of this step
    numbers = {step.step for step in steps if step.start_ns > inside[0].start_ns} or {oldest}
    return len(numbers), [event for event in inside if event.step in numbers]


def _slowest(kernels: Sequence[skainet.TraceEvent], n_steps: int) -> list[Figures]:
    times: Counter[str] = Counter()
    for kernel in kernels:
        times[_kernel_name(kernel)] += kernel.duration_ns
    return [
        {"op": name, "ms_per_step": ns / n_steps / 1e6, "share": ns / times.total()}
        for name, ns in times.most_common(_N_SLOWEST)
    ]


def _kernel_name(kernel: skainet.TraceEvent) -> str:
    encoding = f" {kernel.encoding}" if "matmul" in kernel.name else ""
    return f"{kernel.provider} {kernel.name}{encoding}"


def _work(events: Sequence[skainet.TraceEvent], steps: Sequence[skainet.TraceEvent]) -> Figures:
    n_steps, inside = _whole_steps(events, steps)
    kinds = Counter(event.kind for event in inside)
    kernels = [event for event in inside if event.kind == "kernel"]
    step_bytes = sum(kernel.nbytes for kernel in kernels) / n_steps
    q4_k = (kernel for kernel in kernels if kernel.encoding == "Q4_K" and kernel.rows == 1)
    heaviest = max(q4_k, key=lambda kernel: kernel.nbytes, default=None)
    return {
        "allocations_per_step": kinds["allocation"] / n_steps,
        "adapters_per_step": kinds["adapter"] / n_steps,
        "one_row_q4_k_kernel": heaviest and _kernel_name(heaviest),
        "packed_bytes_per_step": step_bytes,
        "slowest_ops": _slowest(kernels, n_steps),
    }


def _speeds(steps: Sequence[skainet.TraceEvent], asked_at: int, step_bytes: float) -> Figures:
    """The time to the first decode step, and the rates from then on, with gaps between steps."""
    seconds = (steps[-1].start_ns + steps[-1].duration_ns - steps[0].start_ns) / 1e9
    return {
        "time_to_first_token_seconds": (steps[0].start_ns - asked_at) / 1e9,
        "tokens_per_second": len(steps) / seconds,
        "effective_bytes_per_second": step_bytes * len(steps) / seconds,
    }


def measure(spec: ModelSpec, n_tokens: int, trace_path: str | None) -> Figures:
    """Load the model in this process, prefill `PROMPT` and run `n_tokens` decode steps."""
    trace = skainet.Trace(steps=n_tokens + len(PROMPT))
    start = time.perf_counter()
    with spec.load(max_sequences=1, trace=trace) as model:
        figures: Figures = {
            "backend": model.backend,
            "threads": model.threads,
            "context": model.context_length,
            "tokens": n_tokens,
            "load_seconds": time.perf_counter() - start,
            "peak_rss_during_load_bytes": peak_resident_bytes(),
        }
        prompt = model.tokenizer.encode(PROMPT)
        speed.check_room(model, len(prompt) + n_tokens + 1)
        with trace.phase("generate"):  # the prefill gives one token, and each step one more
            model.generate(prompt, max_tokens=n_tokens + 1, **speed.PLAIN_DECODING)
        figures["peak_rss_bytes"] = peak_resident_bytes()
        figures["tuning"] = model.tuning()
        plan = model.plan
    if trace_path:
        trace.save(trace_path)
    events = trace.events
    phases = [event for event in events if event.kind == "phase"]
    steps = [phase for phase in phases if phase.step is not None][-n_tokens:]
    asked_at = next(phase.start_ns for phase in phases if phase.name == "generate")
    figures |= _memory(steps, plan) | _work(events, steps)
    figures |= _speeds(steps, asked_at, figures["packed_bytes_per_step"])
    room = plan.budget_bytes // 4
    return figures | {"plain_read_bytes_per_second": plain_read_rate(figures["threads"], room)}
