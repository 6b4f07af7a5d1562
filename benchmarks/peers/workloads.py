"""What is measured, and the lead over the best peer that each row must have."""

from dataclasses import dataclass, field
from pathlib import Path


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
    must: dict[str, float] = field(default_factory=dict)
    """The metrics to report, each with its target."""
    isa: str | None = None
    """Holds us to this instruction set, against the peers given for it."""

    @property
    def depth(self) -> int:
        return self.prompt if self.kind == "batch" else 0

    @property
    def context(self) -> int:
        return max(1024, self.sequences * (self.prompt + self.generated + 32))


def for_file(model: Path) -> list[Workload]:
    """The two basic rows, for any GGUF."""
    return [Workload(model.stem, str(model), must={"prefill": 2.0, "decode": 1.0})]


def full_table(folder: Path) -> list[Workload]:
    """Every row of docs/performance.md, for the files of those names in `folder`."""

    def row(name: str, stem: str, must: dict[str, float], **settings: object) -> Workload:
        return Workload(name, str(folder / f"{stem}.gguf"), must=must, **settings)  # type: ignore[arg-type]

    usual, prefill, one_b = {"prefill": 1.5, "decode": 1.0}, {"prefill": 1.5}, "1b-Q4_K_M"
    batch = {"kind": "batch", "prompt": 16, "generated": 32}
    long = {"kind": "batch", "prompt": 4096, "generated": 32}
    return [
        row("1B Q4_K_M", one_b, usual),
        row("1B Q4_0", "1b-Q4_0", usual),
        row("1B Q8_0", "1b-Q8_0", usual),
        row("8B Q4_K_M", "8b-Q4_K_M", usual, generated=16),
        row("SmolLM2 Q8_0", "smol-Q8_0", usual, generated=128),
        row("SmolLM2 Q4_K_M", "smol-Q4_K_M", usual, generated=128),
        row("SmolLM2 BF16", "smol-bf16", {"prefill": 1.15, "decode": 1.0}, generated=128),
        row("1B Q4_K_M, 7 tokens", one_b, prefill, prompt=7, generated=0),
        row("1B Q4_K_M, 33 tokens", one_b, prefill, prompt=33, generated=0),
        row("1B Q4_K_M, 397 tokens", one_b, prefill, prompt=397, generated=0),
        row("1B Q4_K_M, 4096 tokens", one_b, {"prefill": 1.5, "decode": 1.5}, **long),
        row("1B Q4_K_M, 4 sequences", one_b, {"decode": 1.6}, sequences=4, **batch),
        row("1B Q4_K_M, 8 sequences", one_b, {"decode": 2.5}, sequences=8, **batch),
        row("1B Q4_K_M, 16 sequences", one_b, {"decode": 2.5}, sequences=16, **batch),
        row("SmolLM2 Q8_0", "smol-Q8_0", {"copying": 2.0}, kind="copy"),
        row("1B Q4_K_M", one_b, {"start": 2.0}, kind="start"),
        row("1B Q4_K_M, AVX2", one_b, usual, isa="avx2"),
        row("1B Q4_K_M, AVX2 without VNNI", one_b, usual, isa="avx2-fma"),
        row("Qwen3-0.6B Q4_K_M", "qwen3-0.6b-Q4_K_M", usual),
        row("Qwen3.5 Q4_K_M", "qwen35-Q4_K_M", usual),
        row("Gemma 3 Q4_K_M", "gemma-Q4_K_M", usual),
        row("Qwen3 MoE Q4_K_M", "moe-Q4_K_M", usual),
    ]
