"""What the operating system says of the CPU. Each system has a module with the same functions."""

import sys

from skainet.hardware.cpu import CoreKind, Cpu

if sys.platform == "darwin":
    from skainet.hardware.macos import core_kinds, describe_cpu
elif sys.platform == "win32":
    from skainet.hardware.windows import core_kinds, describe_cpu
else:
    from skainet.hardware.linux import core_kinds, describe_cpu

__all__ = ["CoreKind", "Cpu", "core_kinds", "describe_cpu"]
