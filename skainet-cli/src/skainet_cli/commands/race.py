"""`skainet race`."""

from __future__ import annotations

import contextlib
import itertools
import platform
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

import skainet
from skainet_cli.options import POSITIVE, json_option
from skainet_cli.racing.racers import Racer, chosen_racers, with_other_builds
from skainet_cli.tables import bar
from skainet_cli.terminal import note, print_json, say

if TYPE_CHECKING:
    from skainet_cli.racing.laps import Lap

_USUAL_ENCODINGS = ("Q4_K", "Q6_K", "Q4_0", "Q8_0", "BF16", "F32")


def _encodings(names: Sequence[str], racers: Sequence[Racer]) -> list[str]:
    known = dict.fromkeys(encoding for racer in racers for encoding in racer.encodings)
    for name in names:
        if name.upper() not in known:
            raise click.ClickException(f"No provider here takes {name!r}; try {', '.join(known)}.")
    return list(dict.fromkeys(map(str.upper, names or _USUAL_ENCODINGS)))


@contextlib.contextmanager
def _random_model() -> Iterator[str]:
    with tempfile.TemporaryDirectory(prefix="skainet-", ignore_cleanup_errors=True) as folder:
        path = Path(folder, "random.gguf")
        with skainet.atomically(path) as draft:  # which explains a full disk
            skainet.write_random_model(draft)
        yield str(path)


def _laps(
    racers: Sequence[Racer], encodings: Sequence[str], source: str | None, tokens: int
) -> list[Lap]:
    from skainet_cli.racing.laps import matmul_laps, model_laps

    on_model = list(model_laps(racers, source, tokens)) if source else []  # a bad one fails early
    laps = [*matmul_laps(racers, encodings), *on_model]
    for lap in laps:
        if lap.failure:
            note(f"{lap.provider} failed in {lap.race} ({lap.failure}); please tell us.")
        elif lap.agrees is False:
            note(f"{lap.provider} disagrees with {lap.reference} in {lap.race}; please tell us.")
    return laps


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
    "--backend",
    "backends",
    metavar="NAME",
    multiple=True,
    help="A provider, or a build such as native:portable. May be repeated. Default: all.",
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

    With --json, it gives the report that we ask for from other hardware: the machine and its
    software, and every build's rates, errors and tuning. Without MODEL, that uses a temporary one
    with random weights. It names no user, host or folder.

    \b
    Examples:
      skainet race HuggingFaceTB/SmolLM2-135M-Instruct
      skainet race --json > race.json
    """
    racers = chosen_racers(backends)
    chosen = _encodings(encodings, racers)
    machine = f"{platform.system()} {platform.machine()}"
    instruction_sets = {racer.backend: racer.instruction_set for racer in racers}
    if not as_json:
        laps = _laps(racers, chosen, source, tokens)
        builds = "".join(f", {name} on {isa}" for name, isa in instruction_sets.items() if isa)
        say(f"SKaiNET {skainet.__version__}, {machine}{builds}")
        say("\n".join(_chart([lap for lap in laps if not lap.failure])))
        return
    from skainet_cli.racing.report import setting

    with contextlib.nullcontext(source) if source else _random_model() as model:
        report = {"machine": machine, "instruction_sets": instruction_sets, **setting(model)}
        laps = _laps(with_other_builds(racers), chosen, model, tokens)
    results = [asdict(lap) for lap in laps if lap.provider in instruction_sets]
    others = [asdict(lap) for lap in laps if lap.provider not in instruction_sets]
    print_json(report | {"results": results, "other_builds": others})
