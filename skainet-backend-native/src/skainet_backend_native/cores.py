"""How the workers use a CPU that has performance cores and efficiency cores."""

from collections.abc import Sequence

from skainet.hardware import CoreKind


def affinities(kinds: Sequence[CoreKind]) -> list[tuple[int, ...]]:
    """For each worker, its CPUs, so that a step on `fast_threads` uses no slow core.

    It is empty if all cores are alike, or if the system, like macOS, places threads by itself.
    """
    if len(kinds) < 2 or not kinds[0].cpus:
        return []
    fast, *others = kinds
    slow = tuple(cpu for kind in others for cpu in kind.cpus)
    return [fast.cpus] * fast.n_cores + [slow] * len(slow)


def fast_threads(kinds: Sequence[CoreKind], threads: int) -> int:
    """How many of these threads the performance cores can take."""
    return min(kinds[0].n_cores, threads) if len(kinds) > 1 else threads
