"""The runtimes under test. Each gives its rates for a workload, or none if it has no such mode."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from peers.workloads import Workload

Rates = dict[str, Any]
DRIVERS = Path(__file__).with_name("drivers.py")


def _output(*command: object, **environment: str) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, env=os.environ | environment)
    if done.returncode:
        print(f"{words[0]} failed: {done.stderr.strip()[-300:]}", file=sys.stderr)
        return ""
    return done.stdout


@dataclass(frozen=True)
class PythonRuntime:
    name: str
    kinds: tuple[str, ...]
    python: tuple[str, ...] = (sys.executable,)

    def run(self, work: Workload, threads: int, ours: Rates) -> Rates:
        if work.kind not in self.kinds:
            return {}
        settings = json.dumps(asdict(work) | {"context": work.context})
        start = time.time()
        output = _output(
            *self.python, DRIVERS, self.name, settings, threads, SKAINET_ISA=work.isa or ""
        )
        rates: Rates = json.loads(output.splitlines()[-1]) if output else {}
        if "first_token_at" in rates:
            return {"start": 1 / (rates["first_token_at"] - start)}
        return rates


@dataclass(frozen=True)
class LlamaBench:
    """A llama-bench binary, and the llama-batched-bench beside it. They do not sample."""

    name: str
    binary: Path
    repack: bool | None = None
    """ik_llama.cpp's -rtr; None for a binary that has no such option."""

    @classmethod
    def modes_of(cls, name: str, binary: Path) -> list["LlamaBench"]:
        usage = subprocess.run([binary, "--help"], capture_output=True, text=True).stdout
        if "-rtr" not in usage:
            return [cls(name, binary)]
        return [cls(name, binary, False), cls(f"{name} -rtr", binary, True)]

    def run(self, work: Workload, threads: int, ours: Rates) -> Rates:
        if work.kind == "plain":
            repeats = 1 if work.prompt > 64 and Path(work.model).stat().st_size > 4e8 else 3
            sizes = ["-p", work.prompt, "-n", work.generated]
            tests = self._bench(work, threads, *sizes, "-r", repeats)
            return {"decode" if test["n_gen"] else "prefill": test["avg_ts"] for test in tests}
        if work.kind == "copy":  # without speculation, its time depends on the counts alone
            pairs = [word for n, m in ours["counts"] for word in ("-pg", f"{n},{m}")]
            tests = self._bench(work, threads, "-p", 0, "-n", 0, "-r", 1, *pairs)
            seconds = sum(test["avg_ns"] for test in tests) / 1e9
            return {"copying": sum(test["n_gen"] for test in tests) / seconds}
        return self._batched(work, threads) if work.kind == "batch" else {}

    def _bench(self, work: Workload, threads: int, *options: object) -> list[dict[str, Any]]:
        mode = ["-rtr", 1] if self.repack else []
        usual = ["-m", work.model, "-t", threads, "-o", "json"]
        output = _output(self.binary, *usual, *mode, *options)
        tests: list[dict[str, Any]] = json.loads(output[output.index("[\n") :]) if output else []
        return tests

    def _batched(self, work: Workload, threads: int) -> Rates:
        binary = self.binary.absolute().with_name("llama-batched-bench")
        if not binary.exists():
            return {}
        sizes = ["-npp", work.prompt, "-ntg", work.generated, "-npl", work.sequences]
        mode = ["-rtr"] if self.repack else []
        settings = ["-c", 2 * work.context, "-t", threads, "-tb", threads]
        words = [binary, "-m", work.model, *settings, *sizes, *mode]
        # One fork prints its table to stdout and the other to stderr.
        done = subprocess.run(
            [str(word) for word in words],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=tempfile.gettempdir(),  # it writes a log there
            text=True,
            errors="replace",
        )
        lines = [line.split("|")[1:-1] for line in done.stdout.splitlines() if line.startswith("|")]
        table = dict(zip(map(str.strip, lines[0]), lines[-1], strict=True))
        return {"prefill": float(table["S_PP t/s"]), "decode": float(table["S_TG t/s"])}


Contender = PythonRuntime | LlamaBench
