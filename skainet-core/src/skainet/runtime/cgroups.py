"""The limits that Linux control groups put on this process. Elsewhere there are none."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

MEMBERSHIP = Path("/proc/self/cgroup")
MOUNT = Path("/sys/fs/cgroup")


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""


def _numbers(*paths: Path) -> list[int]:
    """The counts in these files. "max" and -1, which mean no limit, are left out."""
    return [int(word) for path in paths for word in _read(path).split() if word.isdecimal()]


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's groups and of their ancestors, whose limits bind it too.

    A container often has its own group mounted as the root, so some of them may not exist.
    """
    for line in _read(MEMBERSHIP).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):  # version 2 names none
            group = PurePosixPath(name.lstrip("/"))
            yield from (MOUNT / controllers / folder for folder in (group, *group.parents))


def cpu_quota() -> float | None:
    """How many CPUs' worth of time the process may use."""
    files = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    found = (_numbers(*(group / name for name in files)) for group in _groups("cpu"))
    return min((pair[0] / pair[1] for pair in found if len(pair) == 2), default=None)


def _headroom(group: Path) -> int | None:
    limit = _numbers(group / "memory.max", group / "memory.limit_in_bytes")
    if not limit:
        return None
    used = sum(_numbers(group / "memory.current", group / "memory.usage_in_bytes"))
    stats = dict(line.split() for line in _read(group / "memory.stat").splitlines())
    cached = sum(
        int(stats.get(f"total_{key}", stats.get(key, 0)))
        for key in ("active_file", "inactive_file")
    )
    return max(0, limit[0] - max(0, used - cached))


def memory_headroom() -> int | None:
    """The bytes left under the tightest limit, counting cached files as free."""
    return min(
        (room for room in map(_headroom, _groups("memory")) if room is not None), default=None
    )
