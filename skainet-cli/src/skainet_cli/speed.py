"""Tokens a second through the public API, sampling included, for `bench` and `race`."""

from __future__ import annotations

import random
import statistics
import time
from typing import Any

import click

import skainet

PLAIN_DECODING: dict[str, Any] = {"temperature": 0, "ignore_eos": True, "speculate": False}
"""Options under which each token costs exactly one step."""


def random_prompts(model: skainet.Model, count: int, length: int, seed: int) -> list[list[int]]:
    rng = random.Random(seed)
    return [rng.choices(range(model.tokenizer.size), k=length) for _ in range(count)]


def check_room(model: skainet.Model, n_tokens: int) -> None:
    """Refuse a measurement that needs more tokens than the context has."""
    if n_tokens > model.context_length:
        raise click.ClickException(
            f"The measurement needs a context of {n_tokens} tokens, but the model's is "
            f"{model.context_length}; ask for fewer tokens or a longer context."
        )


def _median_seconds(
    model: skainet.Model, sequences: int, prompt_tokens: int, new_tokens: int, repeats: int
) -> float:
    check_room(model, prompt_tokens + new_tokens)
    seconds = []
    for seed in range(repeats):
        prompts = random_prompts(model, sequences, prompt_tokens, seed)
        model.clear_cache()
        start = time.perf_counter()
        model.generate_batch(prompts, max_tokens=new_tokens, **PLAIN_DECODING)
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def warm_up(model: skainet.Model) -> None:
    """Start the threads, which only a process's first step waits for."""
    _median_seconds(model, 1, 1, 1, repeats=1)


def prefill_rate(model: skainet.Model, n_tokens: int, repeats: int) -> float:
    """The tokens a second at which a prompt of this length is evaluated."""
    return n_tokens / _median_seconds(model, 1, n_tokens, 1, repeats)


def decode_rate(model: skainet.Model, n_tokens: int, repeats: int, sequences: int = 1) -> float:
    """The tokens a second of all sequences together. Each starts from one token."""
    return sequences * n_tokens / _median_seconds(model, sequences, 1, n_tokens, repeats)
