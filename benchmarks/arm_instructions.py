"""Counts the Arm matmul's instructions under qemu, against its targets. Exits with 1 on a miss.

    python benchmarks/arm_instructions.py [--build neon-i8mm] [--encoding Q4_K] [--peer PROGRAM]

It needs qemu-aarch64 and a cross compiler. Counts are exact, so the machine need not be idle.

A peer is a static arm64 program that takes `ENCODING OUTPUTS COLUMNS ROWS`, any number of times.
For each, it multiplies float activations by such a matrix on one thread, between the lines `start`
and `stop` on its standard error. arm_instructions.cc is that program for our kernels.
"""

import argparse
import re
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

NATIVE = Path(__file__).parent.parent / "skainet-backend-native"
MOST_OVER_PEER = 1.2
WEIGHTS = 128  # counts are for this many, times one row: a block of 32 in each of four lanes
OUTPUTS = 64
PHASES = {"decode": (4096, 1), "prefill": (2048, 128)}  # columns and rows

# llama.cpp's counts for decode and prefill, as docs/platforms.md says they were taken.
LLAMA_CPP = {
    "neon-i8mm": {
        "Q4_0": (41.2, 13.1),
        "Q8_0": (37.3, 16.1),
        "Q4_K": (55.5, 25.6),
        "Q5_K": (100.5, 34.0),
        "Q6_K": (95.9, 28.6),
        "Q5_0": (146.0, 147.7),
        "IQ4_NL": (43.1, 22.3),
        "IQ4_XS": (74.2, 75.3),
        "MXFP4": (73.8, 28.1),
    },
    "neon-dotprod": {
        "Q4_0": (34.2, 16.1),
        "Q8_0": (26.3, 16.8),
        "Q4_K": (51.3, 31.9),
        "Q5_K": (95.8, 37.1),
        "Q6_K": (75.8, 31.6),
        "Q5_0": (146.0, 147.7),
        "IQ4_NL": (43.1, 22.3),
        "IQ4_XS": (74.2, 75.3),
        "MXFP4": (73.8, 28.1),
    },
    "neon-basic": {
        "Q4_0": (117.9, 119.2),
        "Q8_0": (106.0, 107.2),
        "Q4_K": (114.6, 116.1),
        "Q5_K": (138.2, 139.7),
        "Q6_K": (137.2, 138.6),
        "Q5_0": (178.0, 179.8),
        "IQ4_NL": (119.6, 120.8),
        "IQ4_XS": (122.9, 124.1),
        "MXFP4": (141.3, 142.8),
    },
}


def compile_ours(compiler: str, build: str, encodings: Sequence[str], program: Path) -> None:
    """Compile the matmul for these encodings alone, with the flags that the module's has."""
    cmake = (NATIVE / "CMakeLists.txt").read_text(encoding="utf-8")
    (march,) = re.findall(rf"add_build\({build} neon\.h (\S+)[ )]", cmake)
    flags = ["-std=c++20", "-O3", "-static", march, "-ffp-contract=off", "-fno-math-errno"]
    flags += ["-fno-exceptions", *([] if "clang" in compiler else ["-fno-schedule-insns"])]
    listed = " ".join(f"X({name})" for name in encodings)
    defines = [
        "-DSKAINET_BUILD=neon",
        '-DSKAINET_ISA_HEADER="isa/neon.h"',
        f"-DENCODINGS(X)={listed}",
    ]
    files = ["-I", NATIVE / "cpp", Path(__file__).with_suffix(".cc"), "-o", program]
    subprocess.run([*shlex.split(compiler), *flags, *defines, *files], check=True)


def counts_in(log: Iterable[bytes]) -> Iterator[int]:
    """The instructions between each `start` and `stop` of qemu's log.

    The log lists each block of instructions once, and then has a line for each time that it runs.
    """
    sizes: dict[int, int] = {}
    runs: Counter[bytes] = Counter()
    listing = b""
    for line in log:
        if line.startswith(b"Trace"):
            runs[line] += 1
        elif line.startswith((b"0x", b"OBJD-T")):
            listing += line
        elif line == b"\n" and listing:
            # Without a disassembler, qemu gives an address and then the bytes in hexadecimal.
            digits = b"".join(re.findall(rb"OBJD-T: (\w+)", listing))
            sizes[int(listing.partition(b":")[0], 16)] = len(digits) // 8 or listing.count(b"\n")
            listing = b""
        elif line == b"start\n":
            runs.clear()
        elif line == b"stop\n":
            yield sum(n * sizes[int(trace.split(b"/")[1], 16)] for trace, n in runs.items())


def count(program: Path, encodings: Sequence[str]) -> dict[tuple[str, str], float]:
    """By encoding and phase, what further outputs cost. So rounding the activations is left out."""
    cases = [(encoding, phase) for encoding in encodings for phase in PHASES]
    products = [
        str(word)
        for encoding, phase in cases
        for outputs in (OUTPUTS, 2 * OUTPUTS)
        for word in (encoding, outputs, *PHASES[phase])
    ]
    command = ["qemu-aarch64", "-cpu", "max,sve=off", "-d", "in_asm,exec,nochain", str(program)]
    with subprocess.Popen([*command, *products], stderr=subprocess.PIPE) as qemu:
        counts = list(counts_in(qemu.stderr or ()))
    if qemu.returncode or len(counts) != 2 * len(cases):
        sys.exit(f"{program} ran {len(counts)} products, and ended with {qemu.returncode}")
    per_weight = {phase: OUTPUTS * columns * rows for phase, (columns, rows) in PHASES.items()}
    return {
        case: (more - fewer) * WEIGHTS / per_weight[case[1]]
        for case, fewer, more in zip(cases, counts[::2], counts[1::2], strict=True)
    }


def report(build: str, arguments: argparse.Namespace) -> bool:
    """Print a build's rows of the table, and say whether all meet the target."""
    encodings = arguments.encoding or list(LLAMA_CPP[build])
    with tempfile.TemporaryDirectory() as folder:
        compile_ours(arguments.compiler, build, encodings, program := Path(folder) / "ours")
        ours = count(program, encodings)
    if arguments.peer:
        theirs = count(arguments.peer, encodings)
    else:
        theirs = {
            (encoding, phase): figure
            for encoding, figures in LLAMA_CPP[build].items()
            for phase, figure in zip(PHASES, figures, strict=True)
        }
    ratios = {case: figure / theirs[case] for case, figure in ours.items()}
    for case, ratio in ratios.items():
        verdict = "ok" if ratio <= MOST_OVER_PEER else "MISSED"
        figures = f"{ours[case]:8.1f}{theirs[case]:8.1f}{ratio:8.2f}"
        print(f"{build:<14}{case[0]:<8}{case[1]:<8}{figures}  {verdict}", flush=True)
    return max(ratios.values()) <= MOST_OVER_PEER


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--build", choices=LLAMA_CPP, help="the default is each in turn")
    parser.add_argument("--encoding", action="append", choices=LLAMA_CPP["neon-basic"])
    parser.add_argument("--peer", type=Path, help="count this in place of the recorded figures")
    parser.add_argument("--compiler", default="aarch64-linux-gnu-g++")
    arguments = parser.parse_args()
    if arguments.peer and not arguments.build:
        parser.error("--peer needs --build, for the CPU that it was compiled for")
    print(f"{f'Instructions per {WEIGHTS} weights':<30}{'ours':>8}{'peer':>8}{'ratio':>8}")
    met = [report(build, arguments) for build in LLAMA_CPP if arguments.build in (None, build)]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
