"""The CPU and memory as macOS describes them, through sysctl. <sys/sysctl.h> lists the names."""

import ctypes
import re
import sys
from functools import cache

from skainet.hardware.cpu import CoreKind, Cpu

_CACHES = {"L1": "l1dcachesize", "L2": "l2cachesize", "L3": "l3cachesize"}
_LONGEST_VALUE = 2048


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def _sysctl(name: str) -> bytes:
    """A setting's value, which is empty if this version of macOS or this CPU lacks it."""
    value, size = ctypes.create_string_buffer(_LONGEST_VALUE), ctypes.c_size_t(_LONGEST_VALUE)
    nothing = None, ctypes.c_size_t(0)
    has_failed = _libc().sysctlbyname(name.encode(), value, ctypes.byref(size), *nothing)
    return b"" if has_failed else value.raw[: size.value]


def _number(name: str) -> int:
    return int.from_bytes(_sysctl(name), sys.byteorder)


def _text(name: str) -> str:
    return _sysctl(name).rstrip(b"\0").decode(errors="replace").strip()


def is_translated() -> bool:
    """Whether this process runs under Rosetta."""
    return sys.platform == "darwin" and _number("sysctl.proc_translated") == 1


def _kernel_page_bytes() -> int:
    """Under Rosetta, this is four times the process's own page size."""
    return ctypes.c_size_t.in_dll(_libc(), "vm_kernel_page_size").value


def reclaimable_bytes() -> int:
    """Free, file-backed and purgeable pages, which macOS gives without compressing any."""
    kinds = "free", "pageable_external", "purgeable"
    return _kernel_page_bytes() * sum(_number(f"vm.page_{kind}_count") for kind in kinds)


def _core_kind(node: str) -> CoreKind:
    sizes = {level: _number(f"{node}.{name}") for level, name in _CACHES.items()}
    caches = {level: size for level, size in sizes.items() if size}
    return CoreKind(_number(f"{node}.physicalcpu"), _number(f"{node}.logicalcpu"), caches)


def core_kinds() -> tuple[CoreKind, ...]:
    """One kind for each performance level. macOS 11 has no levels, and tells only the totals."""
    nodes = [f"hw.perflevel{level}" for level in range(_number("hw.nperflevels"))]
    return tuple(map(_core_kind, nodes or ["hw"]))


def _optional_features() -> str:
    """The `sysctl` program's listing, as no call lists names."""
    import subprocess

    try:
        command = ["/usr/sbin/sysctl", "hw.optional"]
        return subprocess.run(command, capture_output=True, text=True).stdout
    except OSError:
        return ""


def describe_cpu() -> Cpu:
    """Describe the CPU."""
    features = set(re.findall(r"(\w+): 1$", _optional_features(), re.MULTILINE))
    features.update(_text("machdep.cpu.leaf7_features").split())  # Intel's later extensions
    name = _text("machdep.cpu.brand_string")
    return Cpu(name, tuple(sorted(features)), core_kinds(), is_translated())
