"""Which CPUs are performance cores and which are efficiency cores, where Linux tells."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

_LEAST_FAST_CAPACITY = 0.7
"""Of the largest core's. Arm's little cores have under half of it, and its middle ones more."""


@dataclass(frozen=True)
class Cores:
    """The CPUs that this process may use, if they are of two kinds; otherwise all is empty."""

    fast: tuple[int, ...] = ()
    slow: tuple[int, ...] = ()
    n_fast: int = 0
    """How many cores the fast CPUs are. Hardware threads share one."""

    def affinities(self) -> list[tuple[int, ...]]:
        """For each worker, its CPUs. A step on `n_fast` threads thus uses no slow core."""
        return [self.fast] * self.n_fast + [self.slow] * len(self.slow)


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def _numbers(ranges: str) -> Iterator[int]:
    """The numbers of a list such as "0-3,8"."""
    for part in filter(None, ranges.split(",")):
        first, _, last = part.partition("-")
        yield from range(int(first), int(last or first) + 1)


def find_cores(devices: Path = Path("/sys/devices")) -> Cores:
    """Intel names its efficiency cores, and Arm gives each core a capacity."""
    if not hasattr(os, "sched_getaffinity"):
        return Cores()
    folders = {cpu: devices / f"system/cpu/cpu{cpu}" for cpu in sorted(os.sched_getaffinity(0))}
    capacities = {cpu: int(_read(folder / "cpu_capacity") or 0) for cpu, folder in folders.items()}
    least = _LEAST_FAST_CAPACITY * max(capacities.values())
    atoms = set(_numbers(_read(devices / "cpu_atom/cpus")))
    slow = tuple(cpu for cpu in folders if cpu in atoms or capacities[cpu] < least)
    fast = tuple(cpu for cpu in folders if cpu not in slow)
    if not (fast and slow):
        return Cores()
    cores = {_read(folders[cpu] / "topology/thread_siblings_list") or cpu for cpu in fast}
    return Cores(fast, slow, len(cores))
