"""Whatever else the engine is doing, a request gets the tokens of a cold, solitary run."""

import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tiny
from skainet.engine.job import Work
from skainet.engine.sampling.sampler import Sampler
from skainet.engine.scheduler import DecoderScheduler
from skainet.engine.speculation.acceptance import AcceptanceRates
from skainet.engine.speculation.lookup import PromptLookup
from skainet.engine.speculation.policy import Speculator
from skainet.runtime.caches.manager import CacheManager
from skainet.runtime.lowering import Lowered
from skainet.runtime.program import Program
from tiny import heads, variants

CONTEXT = 160
SAMPLINGS = [
    {"temperature": 0},
    {"temperature": 0, "logit_bias": dict.fromkeys(range(20, 24), 20)},  # loops, so drafts succeed
    {"temperature": 1.0},
    {"temperature": 0.4, "top_p": 0.9},
    {"temperature": 0.9, "top_k": 5, "repetition_penalty": 1.2, "frequency_penalty": 0.1},
    {"temperature": 1.0, "regex": "[a-c]{4} and then [0-9]{3} to the end( [a-z]{2}){5}"},
]


def random_requests(rng, count):
    stems = [[rng.randrange(10, 340) for _ in range(90)] for _ in range(3)]
    for _ in range(count):
        motif = [rng.randrange(10, 340) for _ in range(rng.randint(1, 6))]
        prompt = rng.choice(stems)[: rng.choice([0, 5, 32, 47, 90])] + motif * rng.randint(1, 5)
        options = {"max_tokens": rng.randint(1, 60), "seed": rng.randrange(99), "ignore_eos": True}
        options["cache_salt"] = rng.choice([None, None, "a"])
        yield prompt, options | rng.choice(SAMPLINGS)


def cold(model, prompt, options):
    model.clear_cache()
    completion = model.generate(prompt, speculate=False, **options)
    assert completion.usage.cached_tokens == 0
    return completion.tokens


def ask(model, prompt, options, way, expected):
    if way < 0.25:
        with model.stream(prompt, **options) as stream:
            read = [
                t
                for _, chunk in zip(range(int(way * 40)), stream, strict=False)
                for t in chunk.tokens
            ]
        assert read == expected[: len(read)]
    elif way < 0.5:
        assert [t for chunk in model.stream(prompt, **options) for t in chunk.tokens] == expected
    elif way < 0.75:
        batch = model.generate_batch([prompt] * int(way * 20 - 8), **options)
        assert all(completion.tokens == expected for completion in batch)
    else:
        assert model.generate(prompt, speculate=way < 0.95, **options).tokens == expected


@pytest.fixture
def preemptions(monkeypatch):
    preempted, retire = [], DecoderScheduler._retire

    def watched(scheduler, request):
        if not request.job.is_done:
            preempted.append(request.job)
        retire(scheduler, request)

    monkeypatch.setattr(DecoderScheduler, "_retire", watched)
    return preempted


@pytest.fixture
def managers(monkeypatch):
    made, init = [], CacheManager.__init__
    monkeypatch.setattr(CacheManager, "__init__", lambda m, *args: made.append(m) or init(m, *args))
    return made


def assert_nothing_leaked(managers):
    for manager in managers:
        manager.clear()
        assert not any(pool.n_used for pool in [*manager._pages.values(), manager._states] if pool)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", ["llama", "gemma3", "gemma4", "qwen35", "lfm2"])
def test_every_request_equals_a_cold_solitary_run(load, name, seed, preemptions, managers, request):
    if seed == 1:  # otherwise the clock decides what is drafted
        request.getfixturevalue("cheap_drafts")
    rng = random.Random(f"{name}{seed}")
    requests = list(random_requests(rng, 24))
    kv_type = "Q8_0" if seed in (1, 2) else "F16"
    reference = load(name, threads=1, context=CONTEXT, kv_type=kv_type)
    expected = [cold(reference, *each) for each in requests]
    reference.close()
    managers.clear()
    model = load(
        name,
        threads=[64, 1, 2, 5][(seed + len(name)) % 4],
        context=CONTEXT,
        kv_type=kv_type,
        cache_tokens=[CONTEXT, CONTEXT, 300, 4096][seed],
        draft=tiny.model(name, "hf") if seed % 2 else None,
    )
    order = rng.choices(range(len(requests)), k=60)
    with ThreadPoolExecutor(rng.choice([4, 8, 12])) as pool:
        asked = [pool.submit(ask, model, *requests[i], rng.random(), expected[i]) for i in order]
    for future in asked:
        future.result()

    prompts, options = [prompt for prompt, _ in requests], requests[0][1] | {"max_tokens": 40}
    options.pop("regex", None)
    preemptions.clear()
    batch = model.generate_batch(prompts, **options)
    assert preemptions or seed > 1  # the small caches cannot hold what these grow to
    assert [c.tokens for c in batch] == [cold(model, prompt, options) for prompt in prompts]

    model.clear_cache()
    model.generate([10], max_tokens=0)
    model.close()
    assert_nothing_leaked(managers)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", ["llama", "gemma3", "gemma4", "qwen35", "lfm2"])
def test_stored_prefixes_change_no_token(load, name, seed, tmp_path, managers):
    """Two models at a time share a folder, whose entries are lost and damaged between restarts."""
    rng = random.Random(f"store{name}{seed}")
    requests = list(random_requests(rng, 12))
    options = {"context": CONTEXT, "threads": 1, "kv_type": ["F16", "Q8_0"][seed]}
    with load(name, **options) as reference:
        expected = [cold(reference, *request) for request in requests]
    options |= {"prefix_store": tmp_path, "draft": tiny.model(name, "hf") if seed else None}
    for _ in range(2):
        models = [load(name, cache_tokens=tokens, **options) for tokens in (CONTEXT, 1024)]
        with ThreadPoolExecutor(6) as pool:
            asked = [
                pool.submit(ask, rng.choice(models), *requests[i], rng.random(), expected[i])
                for i in rng.choices(range(len(requests)), k=20)
            ]
        for future in asked:
            future.result()
        for model in models:
            model.close()
        entries = sorted(tmp_path.glob("*/*"))
        for path in rng.sample(entries, len(entries) // 8):
            path.write_bytes(path.read_bytes()[::-1]) if rng.random() < 0.5 else path.unlink()

    model, n_restored = load(name, **options), 0
    for (prompt, sampling), tokens in zip(requests, expected, strict=True):
        model.clear_cache()
        completion = model.generate(prompt, **sampling)
        assert completion.tokens == tokens
        n_restored += completion.usage.cached_tokens
    assert n_restored
    model.close()
    assert_nothing_leaked(managers)


@pytest.mark.parametrize("name", ["llama", "gemma3", "gemma4", "qwen35"])
def test_second_candidates_change_no_bit(load, name, cheap_drafts, tmp_path, monkeypatch, managers):
    """A draft model errs, and its runners-up are tried. Later prompts resume from their pages."""
    rng, taken, deliver, guess = random.Random(f"second{name}"), [], Work.deliver, Sampler.guess
    options = {"max_tokens": 50, "temperature": 0.3, "seed": 1, "ignore_eos": True, "logprobs": 0}
    prompts = [[10 + n, *rng.choices(range(10, 340), k=rng.randrange(50))] for n in range(4)]
    with load(name, threads=1, context=CONTEXT) as reference:
        firsts = reference.generate_batch(prompts, speculate=False, **options)
        longer = [p + first.tokens + [11] for p, first in zip(prompts, firsts, strict=True)]
        seconds = reference.generate_batch(longer, speculate=False, **options)

    def watched(work, *arguments):
        deliver(work, *arguments)
        if work.is_fork:
            taken.append(work.is_taken)

    def muddled(sampler, ids, logits, position):
        made = guess(sampler, ids, logits, position)
        return made if position % 3 else made._replace(token=made.runner_up, runner_up=made.token)

    monkeypatch.setattr(Work, "deliver", watched)
    monkeypatch.setattr(Sampler, "guess", muddled)
    loading = {"context": CONTEXT, "cache_tokens": 2048, "prefix_store": tmp_path}
    with load(name, draft=tiny.model(name, "hf"), **loading) as model:
        for batch, expected in [(prompts, firsts), (longer, seconds)]:
            drafted = model.generate_batch(batch, **options)
            assert [c.logprobs for c in drafted] == [c.logprobs for c in expected]
            assert all(c.usage.accepted_draft_tokens for c in drafted)
    assert not taken if name in RECURRENT else min(map(taken.count, (True, False))) > 10
    assert_nothing_leaked(managers)


@pytest.mark.parametrize(
    ("name", "seed"),
    [("qwen35", 0), ("qwen35-moe", 1), ("assistant", 0), ("clustered-assistant", 1)],
)
def test_a_models_own_drafter_changes_no_bit(
    load, name, seed, cheap_drafts, tmp_path, monkeypatch, preemptions, managers
):
    """The head alone drafts. Where a bias leaves few tokens, even a random one is often right."""
    rng, source = random.Random(f"head{name}{seed}"), heads.split(name)
    requests = list(random_requests(rng, 10))
    prompts = [prompt for prompt, _ in requests]
    few = {"max_tokens": 40, "seed": 1, "logprobs": 0}
    few["logit_bias"] = dict.fromkeys(range(20, 28), 30)
    options = {"context": CONTEXT, "kv_type": ["F16", "Q8_0"][seed]}
    with load(source, draft=False, threads=1, **options) as reference:
        expected = [cold(reference, *each) for each in requests]
        plain = reference.generate_batch(prompts, speculate=False, **few)

    monkeypatch.setattr(PromptLookup, "propose", lambda *_: {})
    for method in ("chance", "expected_gain"):  # so that it is never given up on
        monkeypatch.setattr(AcceptanceRates, method, lambda *_: 0.6)
    options |= {"cache_tokens": [CONTEXT, 2048][seed], "prefix_store": tmp_path if seed else None}
    with load(source, threads=seed + 1, **options) as model, ThreadPoolExecutor(6) as pool:
        batch = model.generate_batch(prompts, **few)
        assert preemptions or seed
        order = rng.choices(range(len(requests)), k=15)
        asked = [pool.submit(ask, model, *requests[i], rng.random(), expected[i]) for i in order]
        for future in asked:
            future.result()
    assert [c.logprobs for c in batch] == [c.logprobs for c in plain]
    n_accepted = sum(c.usage.accepted_draft_tokens for c in batch)
    assert 5 < n_accepted < sum(c.usage.draft_tokens for c in batch)
    assert_nothing_leaked(managers)


RECURRENT = ["qwen35", "qwen35-moe", "qwen3-next", "granite 4-H", "nemotron-h", "lfm2", "lfm3"]
WINDOWED = ["gemma2", "gemma3", "gemma4", "gpt-oss"]


def tiny_source(name, folder):
    """A tiny model's name, or a folder with a variant and a tokenizer."""
    if name in tiny.MODELS:
        return name
    variants.write(name, shutil.copytree(tiny.HERE / "vocabularies" / "qwen2", folder))
    return folder


@pytest.mark.parametrize("name", RECURRENT + WINDOWED)
def test_rejected_drafts_change_no_bit(load, name, tmp_path, monkeypatch, managers):
    """Drafts are right up to a random token. Later prompts resume from what they leave behind,
    in memory and in the store."""
    rng, source = random.Random(f"rollback{name}"), tiny_source(name, tmp_path / "model")
    options = {"max_tokens": 50, "temperature": 1.0, "seed": 1, "ignore_eos": True, "logprobs": 0}
    prompts = [[10 + n, *rng.choices(range(10, 340), k=rng.randrange(50))] for n in range(4)]
    with load(source, threads=1, context=CONTEXT) as reference:
        firsts = reference.generate_batch(prompts, speculate=False, **options)
        longer = [p + first.tokens + [11] for p, first in zip(prompts, firsts, strict=True)]
        reference.clear_cache()
        seconds = reference.generate_batch(longer, speculate=False, **options)
    texts = {p[0]: p + second.tokens for p, second in zip(longer, seconds, strict=True)}
    rolled_back = []

    def propose(speculator, step, spare_rows):
        for work in step:
            job, start = work.job, len(work.job.tokens)
            most = min(job.longest_draft, spare_rows, speculator._longest)
            if work.is_decode and (size := min(rng.randrange(20), most)):
                n_right = rng.randint(0, size)
                spare_rows -= size
                rolled_back.append(size - n_right)
                yield work, texts[job.tokens[0]][start : start + n_right] + [9] * (size - n_right)

    def check(model, prompts, expected):
        batch = model.generate_batch(prompts, **options)
        assert [c.logprobs for c in batch] == [c.logprobs for c in expected]
        return min(c.usage.cached_tokens - len(p) for c, p in zip(batch, prompts, strict=True))

    monkeypatch.setattr(Speculator, "propose", propose)
    loading = {"threads": 3, "context": CONTEXT, "cache_tokens": 2048}
    with load(source, **loading) as model:
        check(model, prompts, firsts)
        assert check(model, longer, seconds) >= -2
    with load(source, prefix_store=tmp_path / "store", **loading) as model:
        check(model, prompts, firsts)
    with load(source, prefix_store=tmp_path / "store", **loading) as model:
        check(model, longer, seconds)
    assert sum(rolled_back) > 200
    assert_nothing_leaked(managers)


def test_logits_do_not_depend_on_what_is_cached(load, cache_kind, ids):
    model, tokens = load(cache_kind), ids(150)
    whole = model.logits(tokens)
    totals = np.log(np.exp(whole.astype(np.float64)).sum(axis=1))
    seen = []
    for cut in (40, 41, 100, 149):
        first = model.generate(tokens[:cut], max_tokens=1, temperature=0, logprobs=0)
        assert first.usage.cached_tokens >= max(seen, default=1) - 1
        seen.append(cut)
        assert first.tokens == [whole[cut - 1].argmax()]
        assert first.logprobs[0].logprob == pytest.approx(
            whole[cut - 1].max() - totals[cut - 1], abs=1e-5
        )
        model.clear_cache()
        assert (
            model.generate(tokens[:cut], max_tokens=1, temperature=0, logprobs=0).logprobs
            == first.logprobs
        )


def test_a_provider_that_is_not_invariant_still_batches_and_reuses(load, cache_kind, ids):
    model = load(cache_kind, backend="scalar", context=96)
    prompts = [ids(40) + ids(5, seed) for seed in range(4)]
    batch = model.generate_batch(prompts, max_tokens=12, temperature=0, ignore_eos=True, logprobs=0)
    for prompt, completion in zip(prompts, batch, strict=True):
        (score,) = model.score(prompt, [completion.tokens])
        logprobs = [entry.logprob for entry in completion.logprobs]
        assert logprobs == pytest.approx(score.token_logprobs, abs=0.02)


def test_a_seeded_call_is_exact_on_a_provider_that_is_not_invariant(
    load, cache_kind, ids, monkeypatch
):
    """Its steps, which its temperature tells apart, are the same beside any others."""
    run = Program.run

    def watched(program, segments):
        if any(segment.temperature == 0.5 for segment in segments):
            own.append([(segment.start, len(segment.tokens)) for segment in segments])
        return run(program, segments)

    monkeypatch.setattr(Program, "run", watched)
    monkeypatch.setattr(Lowered, "batch_invariant", False)
    model, own = load(cache_kind, context=512), []
    prompt = ids(100) * 3  # which lookup would draft from
    options = {"max_tokens": 30, "ignore_eos": True, "temperature": 0.5, "seed": 3}
    expected = model.generate(prompt, **options).tokens
    alone = [[(0, 128)], [(128, 128)], [(256, 44)], *([(n, 1)] for n in range(300, 329))]
    assert own == alone
    others = model.stream_batch([prompt[:150], prompt, ids(20, 1)], max_tokens=200, ignore_eos=True)
    again = model.generate(prompt, **options)
    assert again.tokens == expected
    assert all(step in alone for step in own)  # whatever was cached, batched or preempted
    assert all(len(list(stream)) == 200 for stream in others)
