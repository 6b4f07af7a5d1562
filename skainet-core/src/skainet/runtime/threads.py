"""How many threads a step runs on."""

import math
import os
from functools import cache

import psutil

from skainet.errors import ArgumentError
from skainet.runtime import cgroups
from skainet.runtime.counts import checked_count

MAX_THREADS = 1024


@cache
def _physical_cores() -> int:
    return psutil.cpu_count(logical=False) or os.cpu_count() or 1


def _usable_cores() -> int:
    limits = [_physical_cores()]
    if hasattr(psutil.Process, "cpu_affinity"):  # macOS has no affinity masks
        # Windows gives an empty mask to a process that has threads in several processor groups.
        limits.append(len(psutil.Process().cpu_affinity()) or MAX_THREADS)
    if quota := cgroups.cpu_quota():
        limits.append(math.ceil(quota))
    return min(limits)


def thread_count(requested: int | None = None) -> int:
    """The thread count: `requested`, or SKAINET_THREADS, or the usable physical cores."""
    if requested is not None:
        return checked_count("threads", requested, MAX_THREADS)
    setting = os.environ.get("SKAINET_THREADS", "").strip()
    if not setting:
        return _usable_cores()
    try:
        number = int(setting)
    except ValueError:
        raise ArgumentError(f"SKAINET_THREADS must be a whole number, not {setting!r}.") from None
    return checked_count("SKAINET_THREADS", number, MAX_THREADS)
