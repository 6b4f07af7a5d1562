"""Each route to a token draws from exactly the distribution that the options define."""

import json
import math

import numpy as np
import pytest

import skainet
from skainet.engine.options import SamplingOptions
from skainet.engine.sampling.sampler import Sampler
from skainet.engine.sampling.vocabulary_scores import VocabularyScores

N_VOCAB, N_DRAWS = 700, 2000
PROMPT = [3, 5, 8]


def results_of(logits, temperature):
    order = np.argsort(-logits, kind="stable")[:64]
    totals = [np.logaddexp.reduce(logits.astype(np.float64) / t) for t in (1, temperature or 1)]
    return {
        "logits": logits[None],
        "top_ids": order[None].astype(np.int32),
        "top_logits": logits[order][None],
        "totals": np.array([totals], np.float32),
    }


def textbook(logits, settings, allowed):
    """The tokens by falling probability, and their probabilities."""
    logits = logits.astype(np.float64)
    for token in PROMPT:
        logits[token] *= settings.repetition_penalty ** (-1 if logits[token] > 0 else 1)
    for token, bias in settings.logit_bias.items():
        logits[token] += bias
    order = [token for token in np.argsort(-logits) if allowed[token]][: settings.top_k or None]
    chances = np.exp((logits[order] - logits[order[0]]) / settings.temperature)
    chances /= chances.sum()
    is_kept = (chances.cumsum() - chances < settings.top_p) & (
        chances >= settings.min_p * chances[0]
    )
    return np.array(order)[is_kept], chances[is_kept] / chances[is_kept].sum()


@pytest.mark.parametrize("is_masked", [False, True])
@pytest.mark.parametrize("spread", [0.7, 4])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"temperature": 0.05},
        {"top_k": 10},
        {"top_k": 100, "top_p": 0.8},
        {"top_k": 400},
        {"top_p": 0.1},
        {"top_p": 0.7},
        {"min_p": 0.1},
        {"min_p": 0.05, "top_p": 0.6, "temperature": 1.5},
        {"repetition_penalty": 2, "logit_bias": {1: 5, 2: -math.inf}, "top_p": 0.9},
    ],
    ids=str,
)
def test_draws_follow_the_textbook_distribution(options, spread, is_masked):
    rng = np.random.default_rng(0)
    logits = (rng.normal(size=N_VOCAB) * spread).astype(np.float32)
    logits[PROMPT] = np.sort(logits)[[-2, -9, 200]] + 0.01
    allowed = rng.random(N_VOCAB) < (0.6 if is_masked else 2)
    mask = np.packbits(allowed, bitorder="little").tobytes() if is_masked else None
    settings = SamplingOptions(temperature=1, seed=7).updated(options, N_VOCAB)
    sampler = Sampler(settings, PROMPT, VocabularyScores(N_VOCAB))
    results = results_of(logits, settings.temperature)
    drawn = [sampler.choose(results, 0, position, mask) for position in range(N_DRAWS)]

    order, chances = textbook(logits, settings, allowed)
    counts = np.bincount(drawn, minlength=N_VOCAB)
    assert counts[order].sum() == N_DRAWS
    assert counts[order[chances > 15 / N_DRAWS]].all()
    # Kolmogorov-Smirnov, at a level of one in ten thousand.
    assert np.abs(counts[order].cumsum() / N_DRAWS - chances.cumsum()).max() < 2.3 / N_DRAWS**0.5


@pytest.mark.parametrize("options", [{"temperature": 0}, {"top_k": 20, "top_p": 0.9}], ids=str)
@pytest.mark.parametrize(("rank", "bias"), [(30, -math.inf), (0, -math.inf), (30, 9)])
def test_a_ban_of_an_unlikely_token_needs_only_the_candidates(options, rank, bias):
    logits = np.random.default_rng(0).normal(size=N_VOCAB).astype(np.float32)
    biases = {int(np.argsort(-logits)[rank]): bias}
    settings = SamplingOptions(temperature=1, seed=7, logit_bias=biases).updated(options, N_VOCAB)
    sampler = Sampler(settings, PROMPT, VocabularyScores(N_VOCAB))
    results, no_mask = results_of(logits, settings.temperature), b"\xff" * N_VOCAB
    expected = [sampler.choose(results, 0, position, no_mask) for position in range(50)]
    if rank and bias < 0:
        del results["logits"]
    assert [sampler.choose(results, 0, position) for position in range(50)] == expected


def test_penalties_count_the_output(model, ids):
    prompt = ids(12)
    penalties = {"repetition_penalty": 1.3, "presence_penalty": 0.4, "frequency_penalty": -0.9}
    tokens = model.generate(
        prompt, max_tokens=60, temperature=0, ignore_eos=True, **penalties
    ).tokens
    assert len(set(tokens)) < len(tokens)
    for n, logits in enumerate(model.logits(prompt + tokens[:-1])[len(prompt) - 1 :]):
        for token in set(prompt + tokens[:n]):
            count = tokens[:n].count(token)
            logits[token] *= 1 / 1.3 if logits[token] > 0 else 1.3
            logits[token] -= 0.4 * bool(count) - 0.9 * count
        assert logits.argmax() == tokens[n]


def test_a_seed_repeats_and_no_seed_does_not(model):
    def tokens(**options):
        return model.generate("Hi", max_tokens=30, temperature=2, ignore_eos=True, **options).tokens

    assert tokens(seed=0) == tokens(seed=0) != tokens(seed=1)
    assert tokens() != tokens()


def test_defaults_come_from_the_models_files(edited, load):
    folder = edited("llama")
    published = {"do_sample": True, "temperature": 3.0, "top_k": 4, "top_p": -1}
    (folder / "generation_config.json").write_text(json.dumps(published))
    usual = {"max_tokens": 30, "seed": 1, "ignore_eos": True}
    plain, tokens = load(), load(folder).generate("Hi", **usual).tokens
    assert tokens == plain.generate("Hi", temperature=3.0, top_k=4, **usual).tokens
    assert tokens != plain.generate("Hi", **usual).tokens


def test_a_bias_that_allows_nothing_is_an_error(model):
    with pytest.raises(skainet.ArgumentError, match="rules out every token"):
        model.generate("Hi", logit_bias=dict.fromkeys(range(model.n_vocab), -math.inf))
