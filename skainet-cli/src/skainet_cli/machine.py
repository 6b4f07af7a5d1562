"""What this machine and this process measure, whatever the model."""

import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_READ_BYTES = 512 << 20  # beyond any CPU's caches
_READ_ROUNDS = 5


def peak_resident_bytes() -> int:
    """The most that this process has held so far."""
    if sys.platform == "linux":  # its getrusage starts from the peak of the parent process
        status = Path("/proc/self/status").read_bytes()
        return int(re.findall(rb"VmHWM:\s*(\d+)", status)[0]) * 1024
    if sys.platform == "win32":
        import psutil

        return int(psutil.Process().memory_info().peak_wset)
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def plain_read_rate(threads: int, most_bytes: int) -> float:
    """The bytes a second at which this many threads read memory, at best: the limit of decoding."""
    import numpy as np

    words = np.ones(min(_READ_BYTES, most_bytes) // 4, np.uint32)
    shares = np.array_split(words, threads)
    seconds = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(_READ_ROUNDS):
            start = time.perf_counter()
            list(pool.map(np.max, shares))
            seconds.append(time.perf_counter() - start)
    return words.nbytes / min(seconds)
