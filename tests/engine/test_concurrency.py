"""Threads, tasks, cancellation, forks and the end of a model's life.

Steps are held back instead of timed: a call that returns during a held step waited for nothing.
"""

import _thread
import asyncio
import gc
import os
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import skainet
import tiny
from skainet.engine.generation import MAX_UNREAD
from skainet.engine.scheduler import DecoderScheduler
from skainet.runtime.program import Program

USUAL = {"max_tokens": 20, "seed": 0, "temperature": 1, "ignore_eos": True, "speculate": False}
ENDLESS = USUAL | {"max_tokens": None}


def wait_until_idle():
    for thread in threading.enumerate():
        if thread.name == "skainet":
            thread.join(30)
            assert not thread.is_alive()


def tokens_of(stream):
    return [token for chunk in stream for token in chunk.tokens]


def when_held(steps, action):
    thread = threading.Thread(target=lambda: (steps.wait(), action()))
    thread.start()
    return thread


def test_tasks_are_batched_and_get_their_own_results(model, ids, steps):
    prompts = [ids(10, seed) for seed in range(6)]

    async def streamed(prompt):
        return [token async for chunk in model.stream(prompt, **USUAL) for token in chunk.tokens]

    async def whole(prompt):
        return (await model.agenerate(prompt, **USUAL)).tokens

    async def main():
        steps.hold()
        tasks = asyncio.gather(*map(streamed, prompts[:3]), *map(whole, prompts[3:]))
        await asyncio.to_thread(steps.wait)
        steps.release()
        return await tasks

    results = asyncio.run(main())
    assert max(map(len, steps.rows)) >= 3
    assert results == [model.generate(prompt, **USUAL).tokens for prompt in prompts]


def cancel_stream(model, prompt, steps):
    stream = model.stream(prompt, **USUAL)
    thread = when_held(steps, stream.cancel)
    assert list(stream) == []
    assert stream.completion.finish_reason == "cancelled"
    thread.join()


def cancel_task(model, prompt, steps):
    async def main():
        task = asyncio.create_task(model.agenerate(prompt, **USUAL))
        await asyncio.to_thread(steps.wait)
        task.cancel()
        await task

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(main())


def interrupt(model, prompt, steps):
    with pytest.raises(KeyboardInterrupt):
        when_held(steps, _thread.interrupt_main)
        model.generate(prompt, **USUAL)


@pytest.mark.parametrize("cancel", [cancel_stream, cancel_task, interrupt])
def test_cancelling_breaks_off_a_prefill_and_the_next_call_is_right(
    load, cache_kind, ids, steps, cancel
):
    model, prompt = load(cache_kind), ids(1200)
    expected = model.generate(prompt, **USUAL).tokens
    model.clear_cache()
    steps.hold(after=1)
    cancel(model, prompt, steps)
    n_steps = len(steps.rows)
    steps.release()
    wait_until_idle()
    assert (steps.broken_off, len(steps.rows)) == (1, n_steps)
    assert model.generate(prompt, **USUAL).tokens == expected


def test_a_neighbour_in_a_cancelled_step_comes_out_right(load, cache_kind, ids, steps):
    model = load(cache_kind)
    steps.hold()
    neighbour = model.stream(ids(10), **USUAL)
    steps.wait()
    doomed = model.stream(ids(1200, seed=1), **USUAL)
    first_step = steps.released
    steps.released = threading.Event()
    steps.hold(after=1)
    first_step.set()
    steps.wait()
    assert len(steps.rows[-1]) == 2
    doomed.cancel()
    steps.release()
    tokens = tokens_of(neighbour)
    model.clear_cache()
    assert tokens == model.generate(ids(10), **USUAL).tokens


def test_a_slow_reader_holds_up_nobody_and_loses_nothing(load, cache_kind, steps):
    model, options = load(cache_kind, context=1024), USUAL | {"max_tokens": 3 * MAX_UNREAD}
    stream = model.stream("Hi", **options)
    wait_until_idle()
    assert len(steps.rows) <= MAX_UNREAD + 1
    model.generate([12] * 1020, **USUAL)  # which takes the whole cache
    assert tokens_of(stream) == model.generate("Hi", **options).tokens


def test_a_dropped_stream_stops_its_work(model, steps):
    steps.hold(after=3)
    for _ in model.stream("Hi", **ENDLESS):
        steps.wait()
        break
    steps.release()
    wait_until_idle()
    assert len(steps.rows) == 4


def test_closing_ends_streams_and_calls(load):
    model = load()
    stream = model.stream("Hi", **ENDLESS)
    with ThreadPoolExecutor() as pool:
        call = pool.submit(model.generate_batch, ["Hi"] * 500, **ENDLESS)
        next(stream)
        model.close()
    assert isinstance(call.exception(), skainet.ClosedError)
    assert list(stream) == []
    assert stream.completion.finish_reason == "cancelled"
    model.close()
    with pytest.raises(skainet.ClosedError):
        model.generate("Hi")


@pytest.mark.skipif(sys.platform != "linux", reason="reads the process's mappings")
def test_closing_releases_everything_without_the_collector(load, edited):
    folder, process = edited("llama"), psutil.Process()
    load(folder).close()
    wait_until_idle()
    n_threads, trace = process.num_threads(), skainet.Trace()
    gc.disable()
    try:
        model = load(folder, threads=3, trace=trace, draft=folder)
        stream = model.stream("Hi", **ENDLESS)
        next(stream)
        assert any(str(folder) in area.path for area in process.memory_maps())
        model.close()
        assert not any(str(folder) in area.path for area in process.memory_maps())
        assert trace.live_bytes == 0
        assert process.num_threads() <= n_threads + 1  # a joined thread can linger for a moment
    finally:
        gc.enable()


def test_a_dropped_model_is_collected_but_not_under_its_stream(native):
    path = tiny.model("llama", "model.gguf")
    model = skainet.load(path, backend=native)
    alive, stream = weakref.ref(model), model.stream("Hi", **USUAL)
    del model
    assert len(tokens_of(stream)) == 20
    del stream
    assert alive() is None


@pytest.mark.parametrize(
    "place", ["__init__", "add", "sweep", "clear_cache", "schedule", "complete", "run"]
)
def test_a_fault_in_the_stepper_reaches_its_callers_and_the_model_goes_on(load, monkeypatch, place):
    model, expected = load(), load().generate("Hi", **USUAL).tokens
    with monkeypatch.context() as patch:
        patch.setattr(
            Program if place == "run" else DecoderScheduler, place, lambda *_, **__: 1 / 0
        )
        for _ in range(2):
            model.clear_cache()
            with pytest.raises(ZeroDivisionError):
                model.generate("Hi", **USUAL)
        wait_until_idle()
    assert model.generate("Hi", **USUAL).tokens == expected


def run_script(script):
    path = tiny.model("llama", "model.gguf")
    start = f"import os, skainet; model = skainet.load({str(path)!r}, threads=2); USUAL = {USUAL}\n"
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", start + script]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")


def test_the_interpreter_exits_in_the_middle_of_work(native):
    run_script("streams = [model.stream([9] * 3000 + [n], ignore_eos=True) for n in range(50)]")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_that_was_forked_in_the_middle_of_work_generates(native):
    run_script("""
import signal
expected = model.generate("Hi", **USUAL).tokens
for n in range(10):
    busy = model.stream([10 + n] * 2000, **USUAL) if n else None
    model.generate("Ho", **USUAL | {"max_tokens": 1})
    if not (child := os.fork()):
        signal.alarm(20)
        is_right = model.generate("Hi", **USUAL).tokens == expected
        model.close()
        os._exit(0 if is_right else 1)
    assert os.waitpid(child, 0)[1] == 0
    assert not busy or len(list(busy)) == 20
""")
