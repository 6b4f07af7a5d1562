"""The CPU as Windows describes it, in the registry and GetLogicalProcessorInformationEx."""

import ctypes
import importlib
import struct
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from skainet.hardware.cpu import CoreKind, Cpu

_CORE, _CACHE, _EVERYTHING = 0, 2, 0xFFFF  # relationships
_INSTRUCTIONS = 1  # a type of cache
_HEAD = struct.Struct("<II")  # relationship, size
_CORE_FIELDS = struct.Struct("<xB22xQH")  # efficiency class, mask of threads, processor group
_CACHE_FIELDS = struct.Struct("<B3xII20xQH")  # level, size, type, mask of threads, processor group
_FIRST_PROCESSOR = r"HARDWARE\DESCRIPTION\System\CentralProcessor\0"


def _topology() -> bytes:
    if sys.platform != "win32":
        return b""
    query, size = ctypes.WinDLL("kernel32").GetLogicalProcessorInformationEx, ctypes.c_uint32()
    query(_EVERYTHING, None, ctypes.byref(size))  # which fails, and gives the size
    records = ctypes.create_string_buffer(size.value)
    return records.raw if query(_EVERYTHING, records, ctypes.byref(size)) else b""


def _records(topology: bytes, wanted: int, fields: struct.Struct) -> Iterator[tuple[int, ...]]:
    start = 0
    while start < len(topology):
        relationship, size = _HEAD.unpack_from(topology, start)
        if relationship == wanted:
            yield fields.unpack_from(topology, start + _HEAD.size)
        start += size or len(topology)


def _core_kind(topology: bytes, cores: list[tuple[int, int]]) -> CoreKind:
    first_mask, first_group = cores[0]
    caches = {
        f"L{level}": size
        for level, size, kind, mask, group in sorted(_records(topology, _CACHE, _CACHE_FIELDS))
        if kind != _INSTRUCTIONS and group == first_group and mask & first_mask
    }
    return CoreKind(len(cores), sum(mask.bit_count() for mask, _ in cores), caches)


def core_kinds() -> tuple[CoreKind, ...]:
    """One kind for each efficiency class, of which the highest is the fastest."""
    topology, classes = _topology(), defaultdict(list)
    for efficiency, mask, group in _records(topology, _CORE, _CORE_FIELDS):
        classes[efficiency].append((mask, group))
    return tuple(_core_kind(topology, classes[each]) for each in sorted(classes, reverse=True))


def _name() -> str:
    if sys.platform != "win32":
        return ""
    import winreg

    with suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, _FIRST_PROCESSOR) as key:
        return str(winreg.QueryValueEx(key, "ProcessorNameString")[0]).strip()
    return ""


def describe_cpu() -> Cpu:
    """Describe the CPU. Windows knows few of its features, so they are those that NumPy found."""
    found = getattr(
        importlib.import_module("numpy._core._multiarray_umath"), "__cpu_features__", {}
    )
    return Cpu(_name(), tuple(sorted(filter(found.get, found))), core_kinds())
