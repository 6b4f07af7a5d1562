"""Describes the software, the machine and the model of a race, without naming their owner."""

import platform
import re
import sys
from collections import Counter
from contextlib import suppress
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

import skainet
from skainet_cli.machine import plain_read_rate

_FOLDERS = re.compile(r"""(?:\b[A-Za-z]:|~|(?<![\w/]))[/\\](?:[^/\\'":,]*[/\\])*""")
"""Those of an absolute path, on any system. Their names may have spaces."""
_IDLE_SECONDS = 0.25


def without_folders(reason: str | None) -> str | None:
    """A loader's message names files by their paths, which have their user's name in them."""
    return reason and _FOLDERS.sub("", reason.replace(str(Path.home()), "~"))


def _versions() -> dict[str, str]:
    backends = (entry.dist for entry in metadata.entry_points(group="skainet.backends"))
    names = {"skainet-cli", "numpy", *(each.name for each in backends if each)}
    others = {name: metadata.version(name) for name in sorted(names)}
    return {"skainet-core": skainet.__version__, **others}


def _python() -> dict[str, Any]:
    return {
        "implementation": platform.python_implementation(),
        "version": platform.python_version(),
        "compiler": platform.python_compiler(),
        "has_gil": getattr(sys, "_is_gil_enabled", lambda: True)(),
    }


def _conditions() -> dict[str, Any]:
    """What slows a machine apart from its hardware: other programs, and saving power."""
    battery = None
    with suppress(AttributeError, OSError):  # a system that does not tell
        battery = psutil.sensors_battery()
    return {
        "busy_share": psutil.cpu_percent(_IDLE_SECONDS) / 100,
        "is_on_battery": battery is not None and battery.power_plugged is False,
    }


def _memory(plan: skainet.MemoryPlan, threads: int) -> dict[str, Any]:
    room = max(plan.budget_bytes // 2, 1 << 20)
    return {
        "total_bytes": psutil.virtual_memory().total,
        "available_bytes": plan.budget_bytes,
        "bandwidth": [
            {"threads": count, "bytes_per_second": plain_read_rate(count, room)}
            for count in sorted({1, threads})
        ],
    }


def _model(info: skainet.ModelInfo) -> dict[str, Any]:
    """Numbers only, as a model's name and the texts in its header may be private."""
    encodings: Counter[str] = Counter()
    for tensor in info.tensors:
        encodings[tensor.encoding] += tensor.nbytes
    shape = {
        key: value
        for key, value in info.metadata.items()
        if type(value) is int and not key.startswith(("general.", "tokenizer."))
    }
    return {
        "format": info.format,
        "architecture": info.architecture,
        "n_parameters": info.n_parameters,
        "n_vocab": info.n_vocab,
        "shape": shape,
        "nbytes": info.nbytes,
        "encodings": dict(encodings.most_common()),
    }


def setting(source: str) -> dict[str, Any]:
    """All that a reader needs to make sense of the laps of a race on this model."""
    with skainet.load(source, backend=skainet.registry().best_available().name) as model:
        plan, threads = model.plan, model.threads
    return {
        "versions": _versions(),
        "os": platform.platform(),
        "python": _python(),
        "cpu": asdict(skainet.describe_cpu()) | {"n_threads": psutil.cpu_count()},
        "conditions": _conditions(),
        "memory": _memory(plan, threads),
        "threads": threads,
        "providers": [
            asdict(status) | {"reason": without_folders(status.reason)}
            for status in skainet.registry().statuses()
        ],
        "model": _model(skainet.inspect(source)),
    }
