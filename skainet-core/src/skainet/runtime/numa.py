"""Spreads pages over the nodes of a machine that has several, on Linux.

By default a page lands on the node of the thread that first touches it. One node's memory bus would
then serve the reads of all cores.
"""

import contextlib
import ctypes
import os
import platform
import sys
from collections.abc import Iterator
from pathlib import Path

_NODES = Path("/sys/devices/system/node")
_SYSCALLS = {"x86_64": (238, 239), "aarch64": (237, 236)}  # set_mempolicy, get_mempolicy
_DEFAULT, _INTERLEAVE = 0, 3
_MAX_NODES = 64


def _syscall(number: int, *arguments: object) -> bool:
    longs = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    return bool(ctypes.CDLL(None).syscall(ctypes.c_long(number), *longs) == 0)


def _local_nodes() -> list[int]:
    """The nodes that have a CPU which this process may use."""
    if sys.platform != "linux":
        return []
    cpus = {f"cpu{cpu}" for cpu in os.sched_getaffinity(0)}
    folders = (node for node in _NODES.glob("node*") if any((node / c).exists() for c in cpus))
    return [int(folder.name.removeprefix("node")) for folder in folders]


@contextlib.contextmanager
def interleaved() -> Iterator[None]:
    """Pages that this thread, or one that it starts, first touches go to the nodes in turn.

    A policy that the user has set, as with numactl, is left alone.
    """
    nodes, calls = _local_nodes(), _SYSCALLS.get(platform.machine())
    if len(nodes) < 2 or max(nodes) >= _MAX_NODES or not calls:
        yield
        return
    (set_policy, get_policy), present = calls, ctypes.c_int()
    mask = ctypes.c_uint64(sum(1 << node for node in nodes))
    is_ours = (
        _syscall(get_policy, ctypes.byref(present), 0, 0, 0, 0)
        and present.value == _DEFAULT
        and _syscall(set_policy, _INTERLEAVE, ctypes.byref(mask), _MAX_NODES + 1)
    )
    try:
        yield
    finally:
        if is_ours:
            _syscall(set_policy, _DEFAULT, 0, 0)
