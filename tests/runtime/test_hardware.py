"""The description of the CPU, from made-up answers of Linux, macOS and Windows."""

import os
import struct

from skainet.hardware import CoreKind, linux, windows


def test_linux_gives_the_data_caches_of_each_kind_of_core(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1}, raising=False)
    files = {"cpu_atom/cpus": "1"}
    caches = [
        (0, 1, "Data", 48),
        (0, 1, "Instruction", 32),
        (0, 2, "Unified", 2048),
        (1, 1, "Data", 32),
    ]
    for index, (cpu, level, kind, size) in enumerate(caches):
        values = {"level": level, "type": kind, "size": f"{size}K"}
        files |= {f"system/cpu/cpu{cpu}/cache/index{index}/{k}": v for k, v in values.items()}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert linux.core_kinds(tmp_path) == (
        CoreKind(1, 1, {"L1": 48 << 10, "L2": 2 << 20}, (0,)),
        CoreKind(1, 1, {"L1": 32 << 10}, (1,)),
    )


def test_an_arm_boards_cores_are_named_by_number_and_its_serial_is_left_out(tmp_path):
    core = "Features\t: fp asimd\nCPU implementer\t: 0x41\nCPU part\t: {}\n\n"
    text = "".join(map(core.format, ["0xd05", "0xd05", "0xd0b"])) + "Serial\t: 1234\n"
    (tmp_path / "cpuinfo").write_text(text)
    cpu = linux.describe_cpu(tmp_path / "cpuinfo")
    assert cpu.name == "implementer 0x41 part 0xd05, implementer 0x41 part 0xd0b"
    assert cpu.features == ("asimd", "fp")


def test_windows_puts_its_highest_efficiency_class_first(monkeypatch):
    def core(efficiency, mask):
        return struct.pack("<IIBB20xHQH6x", 0, 48, 0, efficiency, 1, mask, 0)

    def cache(level, size, kind, mask):
        return struct.pack("<IIBBHII18xHQH6x", 2, 56, level, 8, 64, size, kind, 1, mask, 0)

    cores = core(0, 0b100) + core(0, 0b1000) + core(1, 0b11)
    caches = cache(1, 48, 2, 0b11) + cache(1, 64, 1, 0b11) + cache(3, 900, 0, 0b1111)
    monkeypatch.setattr(windows, "_topology", lambda: caches + cores)
    expected = CoreKind(1, 2, {"L1": 48, "L3": 900}), CoreKind(2, 2, {"L3": 900})
    assert windows.core_kinds() == expected
