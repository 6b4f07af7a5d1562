"""Checks that memory is flat, bounded and as planned; the exit status is 1 if it is not.

python benchmarks/memory.py llama-3.2-1b-Q4_K_M.gguf --tokens 1000 --context 2048
"""

import json
import subprocess
import sys
from pathlib import Path

import skainet
from support.command_line import parser_for

ALLOWANCE = 100_000_000  # for Python, the libraries and the tokenizer


def decode(model: Path, tokens: int, context: int) -> dict:
    """The figures of `skainet decode`, from a process that does nothing else."""
    options = [f"--tokens={tokens}", f"--context={context}", "--json"]
    command = [sys.executable, "-m", "skainet_cli", "decode", *options, "--", model]
    return json.loads(subprocess.check_output(command))


def targets(model: Path, tokens: int, context: int) -> list[tuple[str, float, float, bool]]:
    """For each target: what is compared, the two sizes, and whether it is met."""
    plan = skainet.plan(model, context=context, max_sequences=1)
    run = decode(model, tokens, context)
    warm, last = run["rss_at_warm_step_bytes"], run["rss_at_last_step_bytes"]
    peak, total = run["peak_rss_bytes"], plan.total_bytes
    bound = model.stat().st_size + plan.cache_bytes + plan.slab_bytes + ALLOWANCE
    drift = f"RSS at step {tokens} within 1% of step {run['warm_step']}"
    return [
        (drift, last, warm, abs(last - warm) <= 0.01 * warm),
        ("peak RSS at most file + KV + slab + 100 MB", peak, bound, peak <= bound),
        ("the plan within 10% of RSS", total, last, abs(total - last) <= 0.1 * last),
    ]


def main() -> int:
    parser = parser_for(__doc__)
    parser.add_argument("models", nargs="+", type=Path, metavar="MODEL.gguf")
    parser.add_argument("--tokens", type=int, default=1000)
    parser.add_argument("--context", type=int, default=2048)
    options = parser.parse_args()
    print("| file | target | MB | against | met |\n|---|---|--:|--:|---|")
    verdicts = []
    for model in options.models:
        for target, found, against, is_met in targets(model, options.tokens, options.context):
            sizes = f"{found / 1e6:.1f} | {against / 1e6:.1f}"
            print(f"| {model.name} | {target} | {sizes} | {'yes' if is_met else 'NO'} |")
            verdicts.append(is_met)
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
