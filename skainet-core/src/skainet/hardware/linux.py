"""The CPU as Linux describes it, in /proc and /sys. Other Unix systems get empty answers."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from skainet.hardware.cpu import CoreKind, Cpu

_DEVICES = Path("/sys/devices")
_LEAST_FAST_CAPACITY = 0.7
"""Of the largest core's. Arm's little cores have under half of it, and its middle ones more."""


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def _numbers(ranges: str) -> Iterator[int]:
    """The numbers of a list such as "0-3,8"."""
    for part in filter(None, ranges.split(",")):
        first, _, last = part.partition("-")
        yield from range(int(first), int(last or first) + 1)


def _core_kind(folders: dict[int, Path]) -> CoreKind:
    cores = {_read(each / "topology/thread_siblings_list") or each for each in folders.values()}
    caches = {
        f"L{_read(cache / 'level')}": int(kibibytes) << 10
        for cache in sorted(folders[min(folders)].glob("cache/index*"))
        if _read(cache / "type") != "Instruction"
        and (kibibytes := _read(cache / "size").removesuffix("K")).isdigit()
    }
    return CoreKind(len(cores), len(folders), caches, tuple(folders))


def core_kinds(devices: Path = _DEVICES) -> tuple[CoreKind, ...]:
    """The fast cores and any slow ones. Intel names the slow, and Arm gives each a capacity."""
    if not hasattr(os, "sched_getaffinity"):
        return ()
    folders = {cpu: devices / f"system/cpu/cpu{cpu}" for cpu in sorted(os.sched_getaffinity(0))}
    capacities = {cpu: int(_read(folder / "cpu_capacity") or 0) for cpu, folder in folders.items()}
    least = _LEAST_FAST_CAPACITY * max(capacities.values())
    atoms = set(_numbers(_read(devices / "cpu_atom/cpus")))
    slow = {cpu: each for cpu, each in folders.items() if cpu in atoms or capacities[cpu] < least}
    fast = {cpu: each for cpu, each in folders.items() if cpu not in slow}
    return tuple(_core_kind(kind) for kind in (fast, slow) if kind)


def describe_cpu(cpuinfo: Path = Path("/proc/cpuinfo")) -> Cpu:
    """Describe the CPU. On Arm it has no name, but numbers for the maker and design of a core."""
    text = _read(cpuinfo)

    def values(key: str) -> list[str]:
        return re.findall(rf"^(?:{key})[ \t]*:[ \t]*(.*)", text, re.MULTILINE)

    designs = zip(values("CPU implementer"), values("CPU part"), strict=False)
    names = [f"implementer {maker} part {part}" for maker, part in designs] or values("model name")
    features = {word for line in values("flags|Features") for word in line.split()}
    return Cpu(", ".join(dict.fromkeys(names)), tuple(sorted(features)), core_kinds())
