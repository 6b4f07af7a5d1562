"""Our quantiser beside llama-quantize and llama-imatrix: KL divergence, size and time.

    python benchmarks/quantising.py --llama-bin DIR --work DIR model-bf16.gguf... [--chart PNG]

Each model is an unquantised GGUF. Results are kept in the work folder and never made twice, so
models can be run one at a time; the table and the chart cover all that are named. The exit status
says whether every target is met.
"""

import argparse
import inspect
import json
import subprocess
import sys
import textwrap
import time
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics
from statistics import mean, median

import numpy as np

import skainet
from skainet.tensors.divergence import kl_divergence, log_softmax
from support.command_line import parser_for, verdict

WINDOW, CALIBRATION_WINDOWS = 512, 16  # as many tokens as `convert` has a model write
PROSE = [topics["objects"], topics["execmodel"]]
CODE = [
    inspect.getsource(textwrap.TextWrapper._wrap_chunks),
    inspect.getsource(json.decoder)[1500:],
]
CHAT = [
    "My tomato plants have yellow leaves at the bottom. Are they dying?",
    "Probably not. Old leaves turn yellow when the plant moves nitrogen to new growth, or when "
    "they get too little light. Check the soil first: if it is wet a finger deep, water less "
    "often. Brown spots with rings would point to blight, and those leaves should come off.",
    "No spots. They are in ten-litre pots and I have not fed them since May.",
    "Then they are hungry. A pot that size runs out of nutrients in about six weeks. Give them a "
    "liquid feed once a week, one that is high in potassium now that the fruit is setting.",
    "The bottle says 20 ml for 4.5 litres. My can holds 7 litres, so how much do I use?",
    "That is 20 / 4.5, or about 4.4 ml a litre, so 7 litres need 31 ml. Thirty is close enough.",
    "Could you turn all that into a note for my neighbour? I am away next week.",
    "Dear Sam,\n\nThank you for looking after the tomatoes.\n\n1. Water each pot in the evening, "
    "unless the soil still feels damp.\n2. On Wednesday, add 30 ml of feed to the full can.\n"
    "3. Help yourself to any that are ripe.\n\nI will be back on Sunday.",
    "Perfect. And why do the skins split after rain?",
    "The flesh takes up water faster than the skin can stretch. Steady watering prevents most of "
    "it, and split fruit is fine to eat if you pick it the same day.",
    "Good to know, thanks!",
]
# Ours, the peer's file, and the most that our KL may be of that one's.
CONTESTS = [
    ("Q4_0", "plain Q4_0", 0.6),
    ("Q4_K_M", "plain Q4_K_M", 0.6),
    ("size of Q3_K_M", "imatrix Q3_K_M", 0.9),
    ("size of Q4_K_M", "imatrix Q4_K_M", 0.9),
]
# Ours, and the peer's jobs that together may take no less time.
RACES = [
    ("Q4_K_M", ["imatrix", "imatrix Q4_K_M"]),
    ("size of Q3_K_M", ["imatrix", "imatrix Q3_K_M"]),
    ("size of Q4_K_M", ["imatrix", "imatrix Q4_K_M"]),
    ("uncalibrated Q4_K_M", ["plain Q4_K_M"]),
]
JOBS = [
    *("plain Q4_0", "Q4_0", "plain Q4_K_M", "uncalibrated Q4_K_M", "imatrix", "Q4_K_M"),
    *("imatrix Q3_K_M", "size of Q3_K_M", "imatrix Q4_K_M", "size of Q4_K_M"),
]


def peer_calibration_text() -> str:
    """Manuals and code by turns, none of which the evaluation reads."""
    manuals = sorted((Path(__file__).parents[1] / "docs").glob("*.md"))
    prose = "".join(path.read_text("utf-8") for path in manuals) + topics["types"]
    code = inspect.getsource(argparse) + inspect.getsource(subprocess)
    pairs = ((prose[at * 5 :][:2000], code[at * 5 :][:1200]) for at in range(0, 30000, 1500))
    return "\n".join(part for pair in pairs for part in pair)


def log_probabilities(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    with skainet.load(path, context=WINDOW) as model:
        roles = ("user", "assistant")
        turns = [{"role": roles[i % 2], "content": text} for i, text in enumerate(CHAT)]
        texts = [("prose", model.tokenizer.encode(text)) for text in PROSE]
        texts += [("code", model.tokenizer.encode(text)) for text in CODE]
        for kind, ids in [*texts, ("chat", model.apply_chat_template(turns))]:
            yield kind, log_softmax(model.logits(ids[:WINDOW]))


class Bench:
    """One model's jobs and their results."""

    def __init__(self, source: Path, options: argparse.Namespace) -> None:
        self.source, self.options = source, options
        self.folder = options.work / source.stem
        self.folder.mkdir(parents=True, exist_ok=True)
        self.record = self.folder / "results.json"
        self.results = json.loads(self.record.read_text()) if self.record.exists() else {}

    def command(self, job: str, out: Path) -> list[object]:
        kind, _, name = job.rpartition(" ")
        tools, threads = self.options.llama_bin, self.options.threads
        if job == "imatrix":
            text = self.folder / "calibration.txt"
            text.write_text(peer_calibration_text(), "utf-8")
            sizes = ["-c", WINDOW, "--chunks", CALIBRATION_WINDOWS, "-t", threads, "--no-ppl"]
            return [tools / "llama-imatrix", "-m", self.source, "-f", text, "-o", out, *sizes]
        if kind in ("plain", "imatrix"):
            flags = ["--imatrix", self.folder / "imatrix.gguf"] if kind == "imatrix" else []
            return [tools / "llama-quantize", *flags, self.source, out, name, threads]
        flags = ["--quantize", name, *(["--calibration", "none"] if kind else [])]
        if kind == "size of":
            flags = ["--size", self.results[f"imatrix {name}"]["bytes"]]
        return [sys.executable, "-m", "skainet_cli", "convert", self.source, out, "-f", *flags]

    def run(self, job: str, rounds: int) -> None:
        result = self.results.setdefault(job, {"seconds": []})
        if len(result["seconds"]) >= rounds:
            return
        out, start = self.folder / f"{job.replace(' ', '-')}.gguf", time.perf_counter()
        subprocess.run(list(map(str, self.command(job, out))), check=True, capture_output=True)
        result["seconds"].append(time.perf_counter() - start)
        if job != "imatrix":
            if "kl" not in result:
                result |= {"bytes": out.stat().st_size, "kl": self.divergence(out)}
            out.unlink()
        self.record.write_text(json.dumps(self.results, indent=1))
        print(self.source.stem, job, result, file=sys.stderr)

    def divergence(self, path: Path) -> dict[str, float]:
        """The mean KL from the source, for each kind of text."""
        saved = self.folder / "reference.npz"
        if not saved.exists():
            np.savez(saved, *(values for _, values in log_probabilities(self.source)))
        found: dict[str, list[float]] = {}
        with np.load(saved) as reference:
            for name, (kind, actual) in zip(reference, log_probabilities(path), strict=True):
                divergences = kl_divergence(reference[name], actual)
                found.setdefault(kind, []).append(float(divergences.mean()))
        return {kind: mean(values) for kind, values in found.items()}

    def kl(self, job: str) -> float:
        return mean(self.results[job]["kl"].values())

    def seconds(self, *jobs: str) -> float:
        return sum(median(self.results[job]["seconds"]) for job in jobs)

    def report(self) -> bool:
        """Print the comparisons whose jobs have been run, and say whether all met their targets."""
        verdicts = []
        print(f"\n{self.source.stem}")
        for ours, peer, most in CONTESTS:
            if {ours, peer} <= self.results.keys():
                a, b = self.results[ours], self.results[peer]
                ratio = self.kl(ours) / self.kl(peer)
                kinds = ", ".join(
                    f"{kind} {kl / b['kl'][kind]:.2f}" for kind, kl in a["kl"].items()
                )
                verdicts.append(ratio <= most and a["bytes"] <= b["bytes"])
                print(
                    f"  {ours}: KL {self.kl(ours):.4f} in {a['bytes']:,} bytes; {peer}: "
                    f"{self.kl(peer):.4f} in {b['bytes']:,}; ratio {ratio:.2f} ({kinds}), "
                    f"at most {most}: {verdict(verdicts[-1])}"
                )
        for ours, peers in RACES:
            if {ours, *peers} <= self.results.keys():
                a, b = self.seconds(ours), self.seconds(*peers)
                verdicts.append(a <= b)
                print(
                    f"  {ours}: {a:.1f} s; {' + '.join(peers)}: {b:.1f} s; ratio {a / b:.2f}, "
                    f"at most 1: {verdict(verdicts[-1])}"
                )
        return all(verdicts)


def draw(benches: list[Bench], path: Path) -> None:
    from matplotlib.figure import Figure

    lines = {
        "llama-quantize": (["plain Q4_0", "plain Q4_K_M"], "#999999", ":"),
        "with an importance matrix": (["imatrix Q3_K_M", "imatrix Q4_K_M"], "#555555", "-"),
        "skainet --quantize": (["Q4_0", "Q4_K_M"], "#f0a030", ":"),
        "skainet --size": (["size of Q3_K_M", "size of Q4_K_M"], "#d04010", "-"),
    }
    figure = Figure(figsize=(3.6 * len(benches) + 1, 3.8), layout="constrained")
    panels = figure.subplots(1, len(benches), squeeze=False)[0]
    for bench, axes in zip(benches, panels, strict=True):
        for label, (jobs, colour, style) in lines.items():
            done = [job for job in jobs if job in bench.results]
            sizes = [bench.results[job]["bytes"] / 1e6 for job in done]
            axes.plot(sizes, list(map(bench.kl, done)), "o" + style, color=colour, label=label)
        axes.set(title=bench.source.stem, xlabel="MB", ylim=0)
    panels[0].set_ylabel("KL divergence from the source")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = parser_for(__doc__)
    add = parser.add_argument
    add("models", nargs="+", type=Path)
    add("--llama-bin", type=Path, required=True, help="the folder of llama.cpp's programs")
    add("--work", type=Path, required=True)
    add("--jobs", nargs="*", choices=JOBS, default=JOBS, metavar="JOB", help=", ".join(JOBS))
    add("--rounds", type=int, default=1, help="how often each job is timed")
    add("--chart", type=Path, help="write the chart here (needs matplotlib)")
    options = parser.parse_args()
    with skainet.load(options.models[0], context=32) as model:
        options.threads = model.threads
    benches = [Bench(source, options) for source in options.models]
    for bench in benches:
        for rounds in range(1, options.rounds + 1):
            for job in sorted(options.jobs, key=JOBS.index):
                bench.run(job, rounds)
    verdicts = [bench.report() for bench in benches]
    if options.chart:
        draw(benches, options.chart)
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
