"""Interleaves SKaiNET with its peers on the same files and threads, and prints the ratios.

    python benchmarks/speed.py model.gguf
    python benchmarks/speed.py FOLDER --llama-bench llama.cpp=PATH --llama-bench ik=PATH

A file gives prefill and decode; a folder gives the whole table of docs/performance.md. Keep the
machine idle meanwhile.
"""

import argparse
import importlib.util
import json
import os
import re
import sys
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path
from statistics import median

from peers import limits, report, workloads
from peers.contenders import Contender, LlamaBench, PythonRuntime

SKAINET = PythonRuntime(report.OURS, ("plain", "batch", "copy", "start"))


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("models", type=Path, help="a GGUF file, or a folder with the table's files")
    add("--llama-bench", action="append", default=[], metavar="[NAME=]PATH")
    add("--avx2-bench", type=Path, help="the llama-bench of a build for AVX2 only")
    add("--openvino-python", help="a Python that has openvino-genai; it runs without a network")
    add("--threads", type=int, default=os.cpu_count())
    add("--rounds", type=int, default=3)
    add("--only", default="", help="a regular expression for the names of the rows to run")
    add("--json", type=Path, help="write every round's rates here")
    add("--chart", type=Path, help="write the chart here (needs matplotlib)")
    return parser.parse_args()


def peers_for(work: workloads.Workload, args: argparse.Namespace) -> list[Contender]:
    if work.isa:
        return [LlamaBench("llama.cpp", args.avx2_bench)] if args.avx2_bench else []
    peers: list[Contender] = []
    for given in args.llama_bench:
        name, _, path = given.rpartition("=")
        peers += LlamaBench.modes_of(name or path, Path(path))
    is_usual = work.prompt == 512 and Path(work.model).stat().st_size < 2e9
    if importlib.util.find_spec("llama_cpp") and (is_usual or not peers):
        peers.append(PythonRuntime("llama-cpp-python", ("plain", "start")))
    if args.openvino_python and is_usual and re.match(r"(1B|SmolLM2) Q", work.name):
        peers.append(
            PythonRuntime(report.OPENVINO, ("plain",), ("unshare", "-rn", args.openvino_python))
        )
    return peers


def measure(
    work: workloads.Workload, args: argparse.Namespace, peaks: dict[str, float]
) -> list[report.Row]:
    rates: dict[str, dict[str, list[float]]] = {metric: defaultdict(list) for metric in work.must}
    for _ in range(args.rounds):
        ours = SKAINET.run(work, args.threads, {})
        results = {peer.name: peer.run(work, args.threads, ours) for peer in peers_for(work, args)}
        for name, result in ({SKAINET.name: ours} | results).items():
            for metric in work.must.keys() & result.keys():
                rates[metric][name].append(result[metric])
    has_limit = not work.isa and work.name.startswith(("1B", "8B", "SmolLM2"))
    return [
        report.Row(
            work.name,
            metric,
            must,
            dict(rates[metric]),
            limits.limit(work, metric, peaks) if has_limit else None,
        )
        for metric, must in work.must.items()
    ]


def main() -> None:
    args = arguments()
    listed = workloads.full_table if args.models.is_dir() else workloads.for_file
    works = [work for work in listed(args.models) if Path(work.model).exists()]
    rows: list[report.Row] = []
    samples = []
    for work in works:
        if re.search(args.only, f"{work.name} {work.kind}"):
            # Memory bandwidth drifts on a shared machine, so each row has its own reading.
            samples.append(limits.measure_rates(Path(works[0].model), args.threads))
            rows += measure(work, args, samples[-1])
            print(report.table(rows[-len(work.must) :]), samples[-1], sep="\n", file=sys.stderr)
            if args.json:
                args.json.write_text(json.dumps([asdict(row) for row in rows], indent=1))
    print(report.table(rows))
    print(
        "Peak rates, billions a second:",
        {key: median(s[key] for s in samples) for key in samples[0]},
    )
    if args.chart:
        report.chart(rows, args.chart)


if __name__ == "__main__":
    main()
