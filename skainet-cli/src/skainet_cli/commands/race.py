"""`skainet race`."""

from __future__ import annotations

import itertools
import platform
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

import click

import skainet
from skainet_cli import speed
from skainet_cli.options import POSITIVE, json_option
from skainet_cli.tables import bar
from skainet_cli.terminal import counted, note, print_json, say

_USUAL_ENCODINGS = ("Q4_K", "Q6_K", "Q4_0", "Q8_0", "BF16", "F32")
_WEIGHT_SHAPE = (2048, 2048)
_ROWS = (1, 64)
_SECONDS_FOR_EACH = 0.1
_PROMPT_TOKENS = 64


@dataclass(frozen=True)
class Lap:
    """One provider's result in one race."""

    race: str
    provider: str
    rate: float
    unit: str


def _random_weight(encoding: str) -> skainet.PackedTensor:
    import numpy as np

    rows, columns = _WEIGHT_SHAPE
    row_bytes = skainet.encoding_named(encoding).row_bytes(columns)
    # Bytes in this range make ordinary numbers, whatever kind of float they are read as.
    data = np.random.default_rng(0).integers(0x28, 0x3C, (rows, row_bytes), np.uint8)
    return skainet.PackedTensor.from_bytes(data, encoding, _WEIGHT_SHAPE)


def _gigaflops(weight: skainet.PackedTensor, rows: int, provider: str) -> float:
    """The best of as many calls as fit the time, and of two at least, as the first compiles."""
    import numpy as np

    x = np.random.default_rng(0).standard_normal((rows, weight.shape[1]), np.float32)
    seconds: list[float] = []
    while len(seconds) < 2 or sum(seconds[1:]) < _SECONDS_FOR_EACH:
        start = time.perf_counter()
        skainet.matmul(x, weight, backend=provider)
        seconds.append(time.perf_counter() - start)
    return 2 * x.size * weight.shape[0] / min(seconds) / 1e9


def _kernel_laps(
    racers: Sequence[skainet.ProviderStatus], encodings: Sequence[str]
) -> Iterator[Lap]:
    for encoding in encodings:
        weight = _random_weight(encoding)
        for rows, racer in itertools.product(_ROWS, racers):
            if encoding in racer.encodings:
                race = f"{encoding} matmul, {counted(rows, 'row')}"
                yield Lap(race, racer.name, _gigaflops(weight, rows, racer.name), "GFLOPS")


def _model_laps(racers: Sequence[skainet.ProviderStatus], source: str, tokens: int) -> list[Lap]:
    prefills, decodes = [], []
    for racer in racers:
        with skainet.load(source, backend=racer.name) as model:
            note(f"Running the model on {racer.name}.")
            rate = speed.prefill_rate(model, min(_PROMPT_TOKENS, model.context_length - 1), 1)
            prefills.append(Lap("model prefill", racer.name, rate, "tokens/s"))
            rate = speed.decode_rate(model, tokens, 1)
            decodes.append(Lap("model decode", racer.name, rate, "tokens/s"))
    return prefills + decodes


def _racers(names: Sequence[str]) -> list[skainet.ProviderStatus]:
    registry = skainet.registry()
    chosen = {registry.chain(name)[0].name for name in names}  # fails with a provider's reason
    chosen = chosen or {provider.name for provider in registry.chain()}
    return [status for status in registry.statuses() if status.available and status.name in chosen]


def _encodings(names: Sequence[str], racers: Sequence[skainet.ProviderStatus]) -> list[str]:
    known = dict.fromkeys(encoding for racer in racers for encoding in racer.encodings)
    for name in names:
        if name.upper() not in known:
            raise click.ClickException(f"No provider here takes {name!r}; try {', '.join(known)}.")
    return list(dict.fromkeys(map(str.upper, names or _USUAL_ENCODINGS)))


def _chart(laps: Sequence[Lap]) -> Iterator[str]:
    """Each provider's rate, as a multiple of the slowest and as a bar. It fits a phone's width."""
    width = max((len(lap.provider) for lap in laps), default=0)
    for race, group in itertools.groupby(laps, key=lambda lap: lap.race):
        heat = list(group)
        slowest, fastest = min(lap.rate for lap in heat), max(lap.rate for lap in heat)
        yield f"\n{race}, in {heat[0].unit}"
        for lap in heat:
            rate = f"{lap.rate:.{1 if lap.rate >= 1 else 2}f}"
            figures = f"  {lap.provider:{width}} {rate:>7} {lap.rate / slowest:7.1f}x  "
            yield figures + bar(lap.rate / fastest, len(figures))


@click.command()
@click.argument("source", metavar="[MODEL]", required=False)
@click.option(
    "--backend", "backends", metavar="NAME", multiple=True, help="May be repeated. Default: all."
)
@click.option(
    "--encoding",
    "encodings",
    metavar="TYPE",
    multiple=True,
    help=f"May be repeated. Default: {', '.join(_USUAL_ENCODINGS)}.",
)
@click.option(
    "-n", "--tokens", type=POSITIVE, default=4, show_default=True, help="To decode with MODEL."
)
@json_option
def race(
    source: str | None,
    backends: tuple[str, ...],
    encodings: tuple[str, ...],
    tokens: int,
    as_json: bool,
) -> None:
    """Race the providers on kernels, and on a model.

    Each rate is also shown as a multiple of the slowest. The slow providers take seconds for each
    token of a large model; leave them out with --backend.

    \b
    Example:
      skainet race HuggingFaceTB/SmolLM2-135M-Instruct
    """
    racers = _racers(backends)
    chosen = _encodings(encodings, racers)
    model_laps = _model_laps(racers, source, tokens) if source else []
    laps = [*_kernel_laps(racers, chosen), *model_laps]
    machine = f"{platform.system()} {platform.machine()}"
    instruction_sets = {racer.name: racer.instruction_set for racer in racers}
    if as_json:
        results = [asdict(lap) for lap in laps]
        print_json({"machine": machine, "instruction_sets": instruction_sets, "results": results})
        return
    builds = "".join(f", {name} on {isa}" for name, isa in instruction_sets.items() if isa)
    say(f"SKaiNET {skainet.__version__}, {machine}{builds}")
    say("\n".join(_chart(laps)))
