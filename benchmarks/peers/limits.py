"""What physics allows: each row's limit, from this machine's peak rates and the model's size."""

import atexit
import json
import shutil
import subprocess
import tempfile
from functools import cache
from math import prod
from pathlib import Path

import skainet
from peers.workloads import Workload
from skainet.architectures import describe
from skainet.formats import open_checkpoint
from skainet.graph import ops

KERNELS = Path(__file__).resolve().parents[2] / "skainet-backend-native" / "cpp"


@cache
def _program() -> Path:
    family = str(skainet.registry().best_available().instruction_set()).partition("-")[0]
    defines = ["-DSKAINET_BUILD=host", f'-DSKAINET_ISA_HEADER="isa/{family}.h"']
    flags = ["-O2", "-std=c++20", "-march=native", "-pthread", f"-I{KERNELS}", *defines]
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    binary = Path(folder, "limits")
    subprocess.run(["c++", *flags, Path(__file__).with_suffix(".cc"), "-o", binary], check=True)
    return binary


def measure_rates(file: str, threads: int) -> dict[str, float]:
    """Billions a second: bytes of a plain read of `file`, and int8, f32 and bf16 operations."""
    rates: dict[str, float] = json.loads(subprocess.check_output([_program(), file, str(threads)]))
    return rates


def limit(workload: Workload, metric: str, rates: dict[str, float]) -> float | None:
    """Tokens a second if a step did nothing but multiply, or nothing but read."""
    is_prefill = metric == "prefill"
    if metric not in ("prefill", "decode") or (is_prefill and workload.isa):
        return None  # the peaks are those of the best build
    rows = workload.prompt if is_prefill else workload.sequences
    seen = workload.prompt / 2 if is_prefill else workload.depth + workload.generated / 2
    computing = reading = 0.0
    for node in describe(open_checkpoint(workload.model)).graph(workload.context).nodes:
        op = node.op
        n_rows = 1 if is_prefill and node.domain == "outputs" else rows
        if isinstance(op, ops.Matmul | ops.ExpertMatmul):
            weight, n_stored, n_used = op.tensors[0], 1, 1
            if isinstance(op, ops.ExpertMatmul):
                n_stored, n_used = len(op.experts), node.inputs[1].width
            kind = {"F32": "f32", "F16": "f32", "BF16": "bf16"}.get(weight.encoding.name, "int8")
            computing += 2 * n_rows * n_used * weight.shape[0] * weight.shape[1] / rates[kind]
            reading += min(n_stored, n_rows * n_used) * weight.nbytes / rates["read"]
        elif isinstance(op, ops.Attention):
            columns = min(seen, op.cache.window or seen) * op.cache.head_dim
            computing += 4 * n_rows * columns * op.n_heads / rates["f32"]
            reading += 4 * workload.sequences * columns * op.cache.n_kv_heads / rates["read"]
        elif node.cache:  # a recurrent state, in F32
            reading += 4 * workload.sequences * prod(node.cache.shape) / rates["read"]
    return 1e9 * rows / max(computing, reading)
