import ctypes
import sys
from types import SimpleNamespace

import pytest

from skainet.hardware import macos


@pytest.fixture
def sysctl(monkeypatch):
    """A dict of the settings of a pretended Mac with pages of 16 KB, behind C's `sysctlbyname`."""
    settings = {}
    pointer = ctypes.c_void_p

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, pointer, pointer, pointer, ctypes.c_size_t)
    def sysctlbyname(name, value, size, _new, _new_size):
        if (found := settings.get(name.decode())) is None:
            return -1
        data = f"{found}\0".encode() if isinstance(found, str) else bytes(ctypes.c_uint32(found))
        ctypes.memmove(value, data, len(data))
        ctypes.c_size_t.from_address(size).value = len(data)
        return 0

    monkeypatch.setattr(macos, "_libc", lambda: SimpleNamespace(sysctlbyname=sysctlbyname))
    monkeypatch.setattr(macos, "_kernel_page_bytes", lambda: 16 << 10)
    monkeypatch.setattr(macos, "sys", SimpleNamespace(platform="darwin", byteorder=sys.byteorder))
    return settings
