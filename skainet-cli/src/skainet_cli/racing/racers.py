"""Which providers and builds take part in a race."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import skainet


@dataclass(frozen=True)
class Racer:
    """A provider, on one of its builds."""

    backend: str
    """As `skainet.load` takes it, such as "native" or "native:portable"."""
    instruction_set: str | None
    encodings: tuple[str, ...]
    other_builds: tuple[str, ...] = ()
    """Those that can run here too, unless one was asked for."""


def _racers_of(status: "skainet.ProviderStatus") -> Iterator[Racer]:
    """The provider as it runs by default, and then each of its builds that can run."""
    builds = [build for build, reason in status.builds.items() if not reason]
    others = tuple(build for build in builds if build != status.instruction_set)
    yield Racer(status.name, status.instruction_set, status.encodings, others)
    for build in builds:
        yield Racer(f"{status.name}:{build}", build, status.encodings)


def chosen_racers(backends: Sequence[str]) -> list[Racer]:
    """Those named, or else each provider that can run, from the highest priority to the lowest."""
    registry = skainet.registry()
    for backend in backends:
        registry.chain(backend)  # fails with the reason why it cannot run
    wanted = backends or [provider.name for provider in registry.chain()]
    statuses = (status for status in registry.statuses() if status.available)
    return [racer for status in statuses for racer in _racers_of(status) if racer.backend in wanted]


def with_other_builds(racers: Sequence[Racer]) -> list[Racer]:
    """The racers, each followed by its other builds."""
    names = [racer.backend for racer in racers]
    others = [f"{racer.backend}:{build}" for racer in racers for build in racer.other_builds]
    return chosen_racers(names + others)
