"""The description of a CPU, whatever system it runs."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class CoreKind:
    """The cores of one kind, such as the performance cores."""

    n_cores: int
    n_threads: int
    """Hardware threads, of which a core may have several."""
    cache_bytes: Mapping[str, int]
    """The data caches that one of these cores reaches, such as "L2", whoever shares them."""
    cpus: tuple[int, ...] = ()
    """Their numbers in an affinity mask, on Linux."""


@dataclass(frozen=True)
class Cpu:
    """The CPU. What the system does not tell is empty."""

    name: str
    features: tuple[str, ...]
    """Its extensions of the instruction set, as the system spells them."""
    core_kinds: tuple[CoreKind, ...]
    """Fastest first. On Linux, only the cores that this process may use."""
    is_translated: bool = False
    """Whether this process is x86-64 code that Rosetta runs on an Arm Mac."""
