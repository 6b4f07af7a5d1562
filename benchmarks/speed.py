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
from dataclasses import asdict
from pathlib import Path
from statistics import median

from peers import limits, report, workloads
from peers.contenders import Contender, LlamaBench, PythonRuntime
from support.command_line import parser_for

SKAINET = PythonRuntime(report.OURS, ("plain", "batch", "copy", "start"))
Peaks = list[dict[str, float]]


def arguments() -> argparse.Namespace:
    parser = parser_for(__doc__)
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
    if work.with_python_peers and importlib.util.find_spec("llama_cpp"):
        peers.append(PythonRuntime("llama-cpp-python", ("plain", "start")))
    if work.with_python_peers and args.openvino_python:
        without_network = ("unshare", "-rn", args.openvino_python)
        peers.append(PythonRuntime(report.OPENVINO, ("plain",), without_network))
    return [peer for peer in peers if work.against in ("", peer.name.removesuffix(" -rtr"))]


def measure(work: workloads.Workload, args: argparse.Namespace) -> tuple[list[report.Row], Peaks]:
    """Bandwidth drifts on a shared machine, so the limits are measured in each round too."""
    rows = [report.Row(work.name, metric, must, {}, []) for metric, must in work.must.items()]
    readings = []
    for _ in range(args.rounds):
        ours = SKAINET.run(work, args.threads, {})
        readings.append(limits.measure_rates(work.model, args.threads))
        results = {peer.name: peer.run(work, args.threads, ours) for peer in peers_for(work, args)}
        for row in rows:
            for name, result in ({SKAINET.name: ours} | results).items():
                if row.metric in result:
                    row.rates.setdefault(name, []).append(result[row.metric])
            if limit := limits.limit(work, row.metric, readings[-1]):
                row.limits.append(limit)
    return rows, readings


def main() -> None:
    args = arguments()
    listed = workloads.full_table if args.models.is_dir() else workloads.for_file
    rows: list[report.Row] = []
    charted: list[report.Row] = []
    peaks: Peaks = []
    for work in listed(args.models.absolute()):
        if Path(work.model).exists() and re.search(args.only, f"{work.name} {work.kind}"):
            measured, readings = measure(work, args)
            print(report.table(measured), file=sys.stderr)
            rows, peaks = rows + measured, peaks + readings
            if work.against != "llama.cpp":  # which may not be the best peer
                charted += measured
    print(report.table(rows))
    for key in peaks[0]:
        values = [each[key] for each in peaks]
        print(f"{key}: {min(values)} to {max(values)} billion a second, median {median(values)}")
    if args.json:
        args.json.write_text(json.dumps([asdict(row) for row in rows], indent=1))
    if args.chart:
        report.chart(charted, args.chart)


if __name__ == "__main__":
    main()
