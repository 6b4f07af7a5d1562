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
    rows = [
        *(row(f"1B {kind}", f"1b-{kind}", usual) for kind in ("Q4_K_M", "Q4_0", "Q8_0")),
        row("8B Q4_K_M", "8b-Q4_K_M", usual, generated=16),
        *(
            row(f"SmolLM2 {kind}", f"smol-{kind}", usual, generated=128)
            for kind in ("Q8_0", "Q4_K_M")
        ),
        row("SmolLM2 BF16", "smol-bf16", {"prefill": 1.15, "decode": 1.0}, generated=128),
        *(
            row(f"1B Q4_K_M, {n} tokens", one_b, prefill, prompt=n, generated=0)
            for n in (7, 33, 397)
        ),
        row(
            "1B Q4_K_M, 4096 tokens",
            one_b,
            {"prefill": 1.5, "decode": 1.5},
            kind="batch",
            prompt=4096,
            generated=32,
        ),
        row("1B Q4_K_M, 4 sequences", one_b, {"decode": 1.6}, sequences=4, **batch),
        row("1B Q4_K_M, 8 sequences", one_b, {"decode": 2.5}, sequences=8, **batch),
        row("1B Q4_K_M, 16 sequences", one_b, {"decode": 2.5}, sequences=16, **batch),
        row("SmolLM2 Q8_0", "smol-Q8_0", {"copying": 2.0}, kind="copy"),
        row("1B Q4_K_M", one_b, {"start": 2.0}, kind="start"),
        row("1B Q4_K_M, AVX2", one_b, usual, isa="avx2"),
        row("1B Q4_K_M, AVX2 without VNNI", one_b, usual, isa="avx2-fma"),
    ]
    families = {
        "qwen3-0.6b": "Qwen3-0.6B",
        "qwen35": "Qwen3.5",
        "gemma": "Gemma 3",
        "moe": "Qwen3 MoE",
    }
    return rows + [
        row(f"{name} Q4_K_M", f"{stem}-Q4_K_M", usual) for stem, name in families.items()
    ]
