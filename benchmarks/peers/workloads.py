"""What is measured, and the lead over the best peer that each row must have."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Target:
    """The least lead over the best peer, and the share of the machine's limit that goes with it."""

    times: float
    and_share: float = 0.0
    """A share that is needed as well."""
    or_share: float | None = None
    """A share that is enough without the lead."""

    def is_met(self, times: float, share: float | None) -> bool:
        if share is None:
            return times >= self.times
        is_near_limit = self.or_share is not None and share >= self.or_share
        return is_near_limit or (times >= self.times and share >= self.and_share)

    def __str__(self) -> str:
        shares = {"and": self.and_share, "or": self.or_share}
        return f"{self.times:g}" + "".join(f" {word} {x:.0%}" for word, x in shares.items() if x)


@dataclass(frozen=True)
class Workload:
    """One kind of work on one file. Every metric is a rate, so that more is better.

    plain: prefill `prompt` tokens; separately, decode `generated` from an empty context.
    batch: prefill `prompt` tokens in each of `sequences`, then decode `generated` after them.
    copy: answer the copying prompts with default settings, end to end.
    start: from the start of a process to its first token.
    """

    name: str
    model: str
    kind: str = "plain"
    prompt: int = 512
    generated: int = 64
    sequences: int = 1
    must: dict[str, Target] = field(default_factory=dict)
    """The metrics to report, each with its target."""
    isa: str | None = None
    """Holds us to this instruction set, against the peers given for it."""
    against: str = ""
    """The one peer to compare with: the one that the target names, or the best on a slow row."""
    with_python_peers: bool = False
    """Whether llama-cpp-python and OpenVINO run too."""

    @property
    def depth(self) -> int:
        return self.prompt if self.kind == "batch" else 0

    @property
    def context(self) -> int:
        return max(1024, self.sequences * (self.prompt + self.generated + 32))


PREFILL = {"prefill": Target(1.7)}
SMALL_FILE = PREFILL | {"decode": Target(1.05)}
LARGE_FILE = PREFILL | {"decode": Target(1.05, and_share=0.9)}
"""Over 500 MB, so that no cache holds it and a plain read is the limit."""
NEW_FAMILY = {"prefill": Target(2), "decode": Target(1)}
RARE_TYPE = {"prefill": Target(1.5), "decode": Target(1)}
RARE_TYPES = [
    *("IQ3_S", "IQ3_XXS", "IQ2_S", "IQ2_XS", "IQ2_XXS", "IQ1_S", "IQ1_M"),
    *("Q2_0", "Q1_0", "TQ1_0", "TQ2_0", "NVFP4"),
]


def for_file(model: Path) -> list[Workload]:
    """The two basic rows, for any GGUF."""
    must = LARGE_FILE if model.stat().st_size > 5e8 else SMALL_FILE
    return [Workload(model.stem, str(model), must=must, with_python_peers=True)]


def full_table(folder: Path) -> list[Workload]:
    """Every row of docs/performance.md, for the files of those names in `folder`."""

    def row(name: str, stem: str, must: dict[str, Target], **settings: object) -> Workload:
        return Workload(name, str(folder / f"{stem}.gguf"), must=must, **settings)  # type: ignore[arg-type]

    def sequences(count: int, target: Target) -> Workload:
        sizes = {"prompt": 16, "generated": 32, "sequences": count}
        return row(
            f"1B Q4_K_M, {count} sequences", one_b, {"decode": target}, kind="batch", **sizes
        )

    one_b, long = "1b-Q4_K_M", {"kind": "batch", "prompt": 4096, "generated": 32}
    short = {"prompt": 128, "generated": 32}
    return [
        row("1B Q4_K_M", one_b, LARGE_FILE, with_python_peers=True),
        row("1B Q4_0", "1b-Q4_0", LARGE_FILE),
        row("1B Q8_0", "1b-Q8_0", LARGE_FILE),
        row("8B Q4_K_M", "8b-Q4_K_M", LARGE_FILE, generated=16, against="ik"),
        row("SmolLM2-1.7B Q4_K_M", "smol-1.7b-Q4_K_M", LARGE_FILE),
        row("SmolLM2 Q8_0", "smol-Q8_0", SMALL_FILE, generated=128),
        row("SmolLM2 Q4_K_M", "smol-Q4_K_M", SMALL_FILE, generated=128),
        row("SmolLM2 BF16", "smol-bf16", SMALL_FILE | {"prefill": Target(1.15)}, generated=128),
        *(
            row(f"1B Q4_K_M, {n} tokens", one_b, {"prefill": Target(1.5)}, prompt=n, generated=0)
            for n in (7, 33, 397)
        ),
        row(
            "1B Q4_K_M, 4096 tokens", one_b, PREFILL | {"decode": Target(1.5)}, against="ik", **long
        ),
        sequences(4, Target(1.6, or_share=0.9)),
        sequences(8, Target(2.5, or_share=0.75)),
        sequences(16, Target(2.5, or_share=0.75)),
        row("SmolLM2 Q8_0", "smol-Q8_0", {"copying": Target(2)}, kind="copy"),
        row("1B Q4_K_M", one_b, {"start": Target(2)}, kind="start", with_python_peers=True),
        row("1B Q4_K_M, AVX2", one_b, LARGE_FILE, isa="avx2"),
        row("1B Q4_K_M, AVX2 without VNNI", one_b, LARGE_FILE, isa="avx2-fma"),
        row("1B Q8_0, AVX2 without VNNI", "1b-Q8_0", LARGE_FILE, isa="avx2-fma"),
        row("Qwen3-0.6B Q4_K_M", "qwen3-0.6b-Q4_K_M", SMALL_FILE, against="ik"),
        row("Qwen3.5 Q4_K_M", "qwen35-Q4_K_M", LARGE_FILE, against="ik"),
        row("Gemma 3 Q4_K_M", "gemma-Q4_K_M", LARGE_FILE, against="ik"),
        row("Qwen3 MoE Q4_K_M", "moe-Q4_K_M", LARGE_FILE, against="ik"),
        row("gpt-oss MXFP4", "gpt-oss-MXFP4", NEW_FAMILY, against="llama.cpp"),
        row("Granite 4-H Q4_K_M", "granite-h-Q4_K_M", NEW_FAMILY, against="llama.cpp"),
        *(
            row(f"0.6B all {name}", f"0.6b-{name}", RARE_TYPE, against="llama.cpp", **short)
            for name in RARE_TYPES
        ),
    ]
