"""One client beside another. Waits are counted in steps, and calls arrive between two steps."""

import asyncio
import itertools

import pytest

import skainet
from skainet.runtime.program import Program

USUAL = {"temperature": 1, "seed": 0, "ignore_eos": True, "speculate": False}
SHORT = USUAL | {"max_tokens": 2, "temperature": 0.5}  # the temperature marks its rows
FEW_STEPS = 5


class Clock:
    """Counts steps, and calls `on_step` with the number of each from the stepper's thread."""

    def __init__(self):
        self.now, self.short_steps, self.on_step = 0, [], lambda now: None


@pytest.fixture
def clock(monkeypatch):
    clock, run = Clock(), Program.run

    def counted(program, segments):
        clock.now += 1
        if any(segment.temperature == SHORT["temperature"] for segment in segments):
            clock.short_steps.append(clock.now)
        clock.on_step(clock.now)
        return run(program, segments)

    monkeypatch.setattr(Program, "run", counted)
    return clock


def results(streams):
    async def gather():
        return await asyncio.gather(*(stream.result() for stream in streams))

    return asyncio.run(gather())


def wait_of_a_short_call(model, clock, start_large, prompt, at=2):
    """The steps from its arrival, during step `at` of the large call, to its last token."""
    short, at = [], clock.now + at
    clock.on_step = lambda now: now == at and short.append(model.stream(prompt, **SHORT))
    assert {done.finish_reason for done in results(start_large())} == {"length"}
    assert len(results(short)[0].tokens) == 2
    assert clock.now > clock.short_steps[-1]  # the large call was not over
    return clock.short_steps[-1] - at


@pytest.mark.parametrize("options", [{}, {"prompt_logprobs": 0}])
def test_a_short_call_passes_a_prompt_that_fills_the_cache(load, cache_kind, ids, clock, options):
    model = load(cache_kind, context=4096)

    def large():
        return [model.stream(ids(4090), max_tokens=2, **USUAL, **options)]

    assert wait_of_a_short_call(model, clock, large, ids(20, 1)) <= FEW_STEPS


@pytest.mark.parametrize("context", [256, 4096])
def test_a_short_call_passes_many_choices(load, cache_kind, ids, clock, context):
    model = load(cache_kind, context=context)

    def large():
        return model.stream_batch([ids(40)], n=80, max_tokens=16, **USUAL)

    assert wait_of_a_short_call(model, clock, large, ids(70, 1), at=6) <= FEW_STEPS


def test_a_short_call_passes_a_job_that_waits_for_room(load, cache_kind, ids, clock):
    model = load(cache_kind, context=1024)

    def large():
        return [model.stream(ids(700, seed), max_tokens=60, **USUAL) for seed in (2, 3)]

    assert wait_of_a_short_call(model, clock, large, ids(20, 1), at=10) <= FEW_STEPS


def test_a_short_turn_of_a_long_conversation_passes_two_long_prompts(load, ids, clock):
    model = load(context=4096, cache_tokens=16384)
    model.generate(ids(3000), max_tokens=1)

    def large():
        return [model.stream(ids(2900, seed), max_tokens=2, **USUAL) for seed in (2, 3)]

    assert wait_of_a_short_call(model, clock, large, ids(3000) + ids(9)) <= FEW_STEPS


def test_large_jobs_finish_under_a_steady_flow_of_short_ones(load, cache_kind, ids, clock):
    model, shorts, seeds = load(cache_kind, context=1024), [], itertools.cycle(range(5, 300))
    prompts = [ids(1000, seed) for seed in range(3)]
    expected = [model.generate(prompt, max_tokens=8, **USUAL).tokens for prompt in prompts]
    model.clear_cache()
    end = clock.now + 150

    def arrive(now):
        if now < end:
            shorts.append(model.stream(ids(40, next(seeds)), **SHORT | {"max_tokens": 4}))

    clock.on_step = arrive
    large = model.stream_batch(prompts[:2], max_tokens=8, **USUAL)
    large.append(model.stream(prompts[2], max_tokens=8, **USUAL))
    assert [done.tokens for done in results(large)] == expected
    assert clock.now < end
    end = 0
    assert {len(done.tokens) for done in results(shorts[:])} == {4}


def test_choices_are_those_of_their_seeds_and_read_the_prompt_once(load, cache_kind, ids, steps):
    model, options = load(cache_kind), USUAL | {"max_tokens": 4, "prompt_logprobs": 2}
    prompts = [ids(200), ids(200, 1)]
    choices = results(model.stream_batch(prompts, n=5, **options))
    assert steps.n_rows == 2 * (199 + 5 * 4)
    for choice, (prompt, seed) in zip(choices, itertools.product(prompts, range(5)), strict=True):
        alone = model.generate(prompt, **options | {"seed": seed})
        assert (choice.tokens, choice.prompt_logprobs) == (alone.tokens, alone.prompt_logprobs)
    assert choices[0].prompt_logprobs[-1] is choices[4].prompt_logprobs[-1]


def test_a_choice_takes_over_the_prompt_logprobs_of_a_cancelled_one(model, ids, steps):
    options = USUAL | {"max_tokens": 1, "prompt_logprobs": 0}
    expected = model.generate(ids(300), **options).prompt_logprobs
    steps.hold(after=1)
    streams = model.stream_batch([ids(300)], n=4, **options)
    steps.wait()
    streams[0].cancel()
    streams[2].cancel()
    steps.release()
    assert [done.prompt_logprobs for done in results(streams[1::2])] == [expected] * 2


def test_choices_may_be_read_one_after_another(model):
    streams = model.stream_batch(["Hi"], n=3, max_tokens=600, **USUAL)
    assert [len(list(stream)) for stream in streams] == [600] * 3
    with pytest.raises(skainet.ArgumentError, match="n must be"):
        model.stream_batch(["Hi"], n=0)
