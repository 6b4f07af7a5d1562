"""Windows charges memory against its limit before any use, so caches ask for it page by page."""

import ctypes
import mmap

import numpy as np
import psutil
import pytest

import skainet
import tiny
from skainet.assembly.allocation import allocate
from skainet.assembly.preparation import prepare
from skainet.runtime import memory, threads
from skainet.runtime.caches.pools import Pool

COMMITTED, FREE = 0x1000, 0x10000
MODEL = tiny.model("llama", "model.gguf")


def state_at(address):
    info = (ctypes.c_uint32 * 12)()  # MEMORY_BASIC_INFORMATION
    assert ctypes.windll.kernel32.VirtualQuery(ctypes.c_void_p(address), info, ctypes.sizeof(info))
    return info[8]


def charged_bytes(array):
    pages = range(array.ctypes.data, array.ctypes.data + array.nbytes, mmap.PAGESIZE)
    return mmap.PAGESIZE * sum(state_at(page) == COMMITTED for page in pages)


def test_a_default_cache_is_charged_as_its_pages_are_handed_out():
    _, caches = allocate(prepare(MODEL))
    cache = next(iter(caches.values()))
    assert charged_bytes(cache) == 0
    pool = Pool([cache])
    for _ in range(2):
        cache[pool.allocate()] = 1
    assert 0 <= charged_bytes(cache) - 2 * pool.block_bytes < mmap.PAGESIZE
    assert charged_bytes(cache) < cache.nbytes


def test_a_context_that_was_asked_for_is_charged_and_resident_at_once():
    _, caches = allocate(prepare(MODEL, context=256))
    for cache in caches.values():
        assert charged_bytes(cache) >= cache.nbytes
        assert memory.untouched_bytes(cache) == 0


def test_reserved_memory_is_zero_resident_on_use_and_given_back_with_its_last_view():
    block = memory.reserve(64 << 20)
    view, address = block[: 1 << 20], block.ctypes.data
    memory.commit(view)
    assert memory.untouched_bytes(block) == 63 << 20
    del block
    assert not np.any(view)
    del view
    assert state_at(address) == FREE


def test_memory_that_windows_refuses_is_an_error_of_ours():
    with pytest.raises(skainet.InsufficientMemoryError, match="smaller context"):
        memory.reserve(1 << 60)


def test_a_process_in_several_processor_groups_uses_every_core(monkeypatch):
    monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda _: [])
    monkeypatch.delenv("SKAINET_THREADS", raising=False)
    assert threads.thread_count() == psutil.cpu_count(logical=False)
