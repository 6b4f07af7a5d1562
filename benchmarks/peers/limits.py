"""What physics allows: each row's limit, from this machine's peak rates and the model's size."""

import json
import subprocess
import tempfile
from pathlib import Path

import skainet
from peers.workloads import Workload
from skainet.architectures import describe
from skainet.formats import open_checkpoint
from skainet.graph import ops

KERNELS = Path(__file__).resolve().parents[2] / "skainet-backend-native" / "cpp"


def measure_rates(file: Path, threads: int) -> dict[str, float]:
    """Billions a second: bytes of a plain read of `file`, and int8, f32 and bf16 operations."""
    family = str(skainet.registry().best_available().instruction_set()).partition("-")[0]
    defines = ["-DSKAINET_BUILD=host", f'-DSKAINET_ISA_HEADER="isa/{family}.h"']
    source = Path(__file__).with_suffix(".cc")
    with tempfile.TemporaryDirectory() as folder:
        binary = Path(folder, "limits")
        flags = ["-O2", "-std=c++20", "-march=native", "-pthread", f"-I{KERNELS}", *defines]
        subprocess.run(["c++", *flags, source, "-o", binary], check=True)
        rates: dict[str, float] = json.loads(subprocess.check_output([binary, file, str(threads)]))
    return rates


def limit(workload: Workload, metric: str, rates: dict[str, float]) -> float | None:
    """Tokens a second if a dense model's step did nothing but multiply, or nothing but read."""
    if metric not in ("prefill", "decode"):
        return None
    is_prefill = metric == "prefill"
    rows = workload.prompt if is_prefill else workload.sequences
    seen = workload.prompt / 2 if is_prefill else workload.depth + workload.generated / 2
    computing = reading = 0.0
    for node in describe(open_checkpoint(workload.model)).graph(workload.context).nodes:
        op = node.op
        n_rows = 1 if is_prefill and node.domain == "outputs" else rows
        if isinstance(op, ops.Matmul):
            kind = {"F32": "f32", "F16": "f32", "BF16": "bf16"}.get(op.weight.encoding.name, "int8")
            computing += 2 * n_rows * op.weight.shape[0] * op.weight.shape[1] / rates[kind]
            reading += op.weight.nbytes / rates["read"]
        elif isinstance(op, ops.Attention):
            cache = op.cache
            computing += 4 * n_rows * seen * op.n_heads * cache.head_dim / rates["f32"]
            reading += (
                4 * workload.sequences * seen * cache.n_kv_heads * cache.head_dim / rates["read"]
            )
    return 1e9 * rows / max(computing, reading)
