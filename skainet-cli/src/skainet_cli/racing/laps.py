"""Times each racer on matmuls and on a model, and compares its results with a reference."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import click
import numpy as np
from numpy.typing import NDArray

import skainet
from skainet_cli import speed
from skainet_cli.racing.racers import Racer
from skainet_cli.racing.report import without_folders
from skainet_cli.terminal import counted, note

_WEIGHT_SHAPE = (2048, 2048)
_ROWS = (1, 64)
_MATMUL_SECONDS = 0.1
_PROMPT_TOKENS = 64
_COMPARED_TOKENS = 16
_MODEL_SECONDS, _MODEL_TRIES = 1.0, 20  # enough steps for a round or two of tuning

# Rounding activations to 8 bits costs a matmul about 1%, which adds up over a model's layers. A
# wrong kernel is off by about 100%.
_MATMUL_TOLERANCE, _MODEL_TOLERANCE = 0.03, 0.25

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Lap:
    """One racer's result in one race."""

    race: str
    provider: str
    rate: float
    unit: str
    reference: str | None = None
    """What its results were compared with."""
    error: float | None = None
    """The RMS of their differences, as a share of the reference's RMS."""
    agrees: bool | None = None
    tuning: Mapping[str, int | str] = field(default_factory=dict)
    failure: str | None = None
    """The unexpected error that ended it, in which case its rate is 0."""

    def compared(self, reference: str, actual: Floats, expected: Floats, tolerance: float) -> Lap:
        error = float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))
        return replace(self, reference=reference, error=error, agrees=error <= tolerance)


def _failed(race: str, racer: Racer, unit: str, error: Exception) -> Lap:
    """Hardware that we have never run on is where a racer may fail, and its report matters most."""
    failure = without_folders(f"{type(error).__name__}: {error}")
    return Lap(race, racer.backend, 0, unit, failure=failure)


def _timed_matmul(x: Floats, weight: skainet.PackedTensor, backend: str) -> tuple[float, Floats]:
    """The best GFLOPS of as many calls as fit the time, after one that compiles, and the result."""
    seconds: list[float] = []
    while len(seconds) < 2 or sum(seconds[1:]) < _MATMUL_SECONDS:
        start = time.perf_counter()
        product = skainet.matmul(x, weight, backend=backend)
        seconds.append(time.perf_counter() - start)
    return 2 * x.size * weight.shape[0] / min(seconds) / 1e9, product


def matmul_laps(racers: Sequence[Racer], encodings: Sequence[str]) -> Iterator[Lap]:
    """A race for each encoding and number of rows. The reference multiplies the decoded weight."""
    for encoding in encodings:
        weight = skainet.random_weight(encoding, _WEIGHT_SHAPE)
        decoded = weight.decode()
        for rows in _ROWS:
            race = f"{encoding} matmul, {counted(rows, 'row')}"
            x = np.random.default_rng(1).standard_normal((rows, weight.shape[1]), np.float32)
            exact = np.einsum("mk,nk->mn", x, decoded)  # a BLAS's threads would spin on afterwards
            for racer in racers:
                if encoding not in racer.encodings:
                    continue
                try:
                    rate, product = _timed_matmul(x, weight, racer.backend)
                except Exception as error:
                    yield _failed(race, racer, "GFLOPS", error)
                else:
                    lap = Lap(race, racer.backend, rate, "GFLOPS")
                    yield lap.compared("decoded weights", product, exact, _MATMUL_TOLERANCE)


def _best_rate(measure: Callable[[], float]) -> float:
    deadline, rates = time.monotonic() + _MODEL_SECONDS, [measure()]
    while len(rates) < _MODEL_TRIES and time.monotonic() < deadline:
        rates.append(measure())
    return max(rates)


def _run_model(source: str, backend: str, tokens: int) -> Iterator[tuple[Lap, Floats]]:
    """A racer's prefill and its decode, each with the logits of such a step."""
    with skainet.load(source, backend=backend) as model:
        note(f"Running the model on {backend}.")
        length = min(_PROMPT_TOKENS, model.context_length - 1)
        (ids,) = speed.random_prompts(model, 1, min(_COMPARED_TOKENS, length), seed=0)
        for race, rows, measure in (
            ("model prefill", length, partial(speed.prefill_rate, model, length, 1)),
            ("model decode", 1, partial(speed.decode_rate, model, tokens, 1)),
        ):
            logits = model.logits(ids[:rows])
            rate = _best_rate(measure)
            yield Lap(race, backend, rate, "tokens/s", tuning=model.tuning(rows)), logits


def model_laps(racers: Sequence[Racer], source: str, tokens: int) -> Iterator[Lap]:
    """The prefills, then the decodes. The last racer, by default `scalar`, is the reference."""
    runs = []
    for racer in racers:
        try:
            runs.append(list(_run_model(source, racer.backend, tokens)))
        except (skainet.SkainetError, click.ClickException):
            raise  # the model or the options are at fault
        except Exception as error:
            yield _failed("model", racer, "tokens/s", error)
    for *others, (last, expected) in zip(*runs, strict=True):
        for lap, logits in others:
            yield lap.compared(last.provider, logits, expected, _MODEL_TOLERANCE)
        yield last
