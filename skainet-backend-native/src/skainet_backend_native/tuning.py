"""The choices that change the kernels' speed and never their bits: defaults and alternatives."""

import sys
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from skainet_backend_native import _native

MAX_ROWS = (1, 4, 8, 32, 128, sys.maxsize)
"""Steps are tuned in classes, each of up to this many rows."""
_BOUND_BY_MEMORY = 32  # rows; wider steps are bound by arithmetic
_ZEN_5 = "AuthenticAMD 26"


class Prefetch(IntEnum):
    """Where weights are prefetched to."""

    L2 = 0
    L1_TWICE = 1
    STREAMING = 2


class Tuning(NamedTuple):
    """The fields of `Tuning` in cpp/kernel_api.h, which says what each does."""

    threads: int
    task_values: int = 8192
    prefetch: Prefetch = Prefetch.L2
    lead_bytes: int = 4096
    direct_rows: int = 8
    batch_bytes: int = 4 << 20

    def described(self) -> dict[str, int | str]:
        """The fields as people read them."""
        return self._asdict() | {"prefetch": self.prefetch.name.lower()}


def default_tuning(threads: int, rows: int) -> Tuning:
    """Where tuning starts. Zen 4 decodes a third faster with the L2 hint, and Zen 5 slower."""
    if _native.cpu_family() != _ZEN_5:
        return Tuning(threads)
    prefetch = Prefetch.STREAMING if rows <= 4 else Prefetch.L1_TWICE
    return Tuning(threads, prefetch=prefetch, lead_bytes=1536)


def alternatives(tuning: Tuning, *, rows: int, threads: int, fast_cores: int) -> Iterator[Tuning]:
    """Each tuning that differs from `tuning` in one field that matters to a step of `rows`."""
    values: dict[str, set[int]] = {"threads": {threads, fast_cores}, "prefetch": set(Prefetch)}
    if rows <= _BOUND_BY_MEMORY:  # a few cores may fill the bus, and more only lengthen barriers
        values["threads"] |= {-(-threads * quarters // 4) for quarters in (1, 2, 3)}
        values["task_values"] = {512, 2048, 8192}
        values["lead_bytes"] = {1536, 4096, 8192}
    else:
        values["batch_bytes"] = {256 << 10, 768 << 10, 4 << 20}
    if rows <= 8:
        values["direct_rows"] = {0, 8}
    for field, options in values.items():
        for value in sorted(options - {getattr(tuning, field)}):
            yield tuning._replace(**{field: value})  # type: ignore[arg-type]
