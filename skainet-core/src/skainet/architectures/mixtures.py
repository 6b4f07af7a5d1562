"""What the names that `quantize=` takes stand for: the encoding of each of a model's matrices.

The names are llama.cpp's, and no mixture here takes more bytes than its namesake there.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from skainet.architectures.weights import Recode, split_name
from skainet.backends.packing import Packer, is_searched
from skainet.errors import ArgumentError
from skainet.tensors import Encoding, PackedTensor, encoding_named

LayerFilter = Callable[[int, int], bool]
"""Whether the i-th of a model's n matrices of some role is chosen."""
Upgrades = tuple[tuple[str, str], ...]
"""Pairs of a role and a better encoding for it."""

# For rows that are no multiple of 256.
_SMALL_BLOCKS = {
    "Q2_K": "IQ4_NL",
    "Q3_K": "IQ4_NL",
    "IQ4_XS": "IQ4_NL",
    "Q4_K": "Q5_0",
    "Q5_K": "Q5_1",
    "Q6_K": "Q8_0",
}
_SAME_ROLE = {"attn_qkv": "attn_v", "ffn_down_exps": "ffn_down"}


def _all(index: int, count: int) -> bool:
    return True


def _first(index: int, count: int) -> bool:
    return index < min(4, count // 8)


def _half(index: int, count: int) -> bool:
    """The first and last eighths, and every third one between them."""
    middle = range(count // 8, 7 * count // 8)
    return index not in middle or middle.index(index) % 3 == 2


def fitting(name: str, matrix: PackedTensor) -> Encoding:
    """The encoding with this name, or else the nearest whose blocks fill the matrix's rows."""
    choices = map(encoding_named, (name, _SMALL_BLOCKS.get(name, name)))
    columns = matrix.shape[-1]
    return next((each for each in choices if columns % each.block_size == 0), matrix.encoding)


def role_of(name: str) -> str:
    """A matrix's role, such as "attn_v". A fused or stacked matrix has that of its main part."""
    role = split_name(name)[1].removesuffix(".weight")
    return _SAME_ROLE.get(role, role)


def output_name(matrices: Mapping[str, PackedTensor]) -> str:
    """The matrix that gives the logits."""
    return "output.weight" if "output.weight" in matrices else "token_embd.weight"


@dataclass(frozen=True)
class Mixture:
    """One encoding for most matrices, and better ones for those that usually matter most."""

    name: str
    base: str
    raised: Mapping[str, tuple[str, LayerFilter]] = field(default_factory=dict)
    """By role, a better encoding and the layers that get it."""
    output: str | None = "Q6_K"
    upgrades: Upgrades = ()
    """Better encodings for some roles, in order, which a smaller output matrix pays for."""
    upgrades_if_narrow: Upgrades = ()
    """The same, where the output's rows do not take Q6_K and would otherwise get all of 8 bits."""

    @property
    def wants_calibration(self) -> bool:
        """Whether calibration helps it, as it does weights of under 8 bits."""
        return is_searched(encoding_named(self.base))

    def encodings(self, matrices: Mapping[str, PackedTensor]) -> dict[str, Encoding]:
        """The encoding of each matrix."""
        chosen = dict.fromkeys(matrices, self.base)
        by_role = defaultdict(list)
        for name in sorted(matrices, key=lambda name: split_name(name)[0] or 0):
            by_role[role_of(name)].append(name)
        for role, (better, is_chosen) in self.raised.items():
            names = by_role[role]
            chosen |= {name: better for i, name in enumerate(names) if is_chosen(i, len(names))}
        if self.output:
            chosen[output_name(matrices)] = self.output
        encodings = {name: fitting(chosen[name], matrix) for name, matrix in matrices.items()}
        is_narrow = encodings.get(output_name(matrices)) == encoding_named("Q8_0")
        upgrades = self.upgrades or (self.upgrades_if_narrow if is_narrow else ())
        wanted = [(name, better) for role, better in upgrades for name in by_role[role]]
        return encodings | _paid_by_output(wanted, matrices, encodings)


def _paid_by_output(
    wanted: list[tuple[str, str]],
    matrices: Mapping[str, PackedTensor],
    usual: Mapping[str, Encoding],
) -> dict[str, Encoding]:
    """The output matrix in Q5_K, and as many wanted encodings as the bytes so saved pay for."""

    def growth(name: str, new: Encoding, old: Encoding) -> int:
        return matrices[name].encoded(new).nbytes - matrices[name].encoded(old).nbytes

    if not wanted or (output := output_name(matrices)) not in matrices:
        return {}
    changes = {output: fitting("Q5_K", matrices[output])}
    saved = -growth(output, changes[output], usual[output])
    for name, better in wanted:
        encoding = fitting(better, matrices[name])
        if 0 <= (cost := growth(name, encoding, changes.get(name, usual[name]))) <= saved:
            changes[name], saved = encoding, saved - cost
    return changes if len(changes) > 1 else {}


def _raised(better: str, choice: LayerFilter, *roles: str) -> dict[str, tuple[str, LayerFilter]]:
    return dict.fromkeys(("attn_v", "ffn_down", *roles), (better, choice))


_UNIFORM_AT_LOAD = ("Q5_1", "Q5_0", "Q4_1", "Q4_0")
"""The mixtures whose output matrix gets no better encoding when a model is quantised at load."""
_Q4_0_UPGRADES = (
    *(("attn_v", "Q5_0"), ("attn_v", "Q8_0"), ("ffn_down", "Q5_0")),
    *(("ffn_down", "Q4_K"), ("attn_output", "Q4_K")),  # which has the size of Q4_0
)
_Q4_K_UPGRADES = ("attn_v", "Q6_K"), ("ffn_down", "Q6_K"), ("ffn_up", "Q5_K"), ("ffn_gate", "Q5_K")
MIXTURES = {
    mixture.name: mixture
    for mixture in (
        *(Mixture(name, name, output=None) for name in ("F32", "F16", "BF16", "Q8_0")),
        *(Mixture(name, name) for name in ("Q5_1", "Q5_0", "Q4_1", "Q6_K", "IQ4_NL", "IQ4_XS")),
        Mixture("Q4_0", "Q4_0", upgrades=_Q4_0_UPGRADES),
        Mixture("Q5_K_M", "Q5_K", _raised("Q6_K", _half)),
        Mixture("Q5_K_S", "Q5_K"),
        Mixture("Q4_K_M", "Q4_K", _raised("Q6_K", _half), upgrades_if_narrow=_Q4_K_UPGRADES),
        Mixture("Q4_K_S", "Q4_K", _raised("Q5_K", _first)),
        Mixture("Q3_K_L", "Q3_K", _raised("Q5_K", _all, "attn_output")),
        Mixture("Q3_K_M", "Q3_K", _raised("Q4_K", _all, "attn_output")),
        Mixture("Q3_K_S", "Q3_K"),
        Mixture("Q2_K", "Q2_K", _raised("Q3_K", _all, "attn_output")),
        Mixture("Q2_K_S", "Q2_K", {"ffn_down": ("Q4_K", _first)}),
    )
}


def mixture_named(quantize: str) -> Mixture:
    """The mixture that a `quantize=` argument names. Q4_K is short for Q4_K_M, and so on."""
    name = quantize.upper() if isinstance(quantize, str) else ""
    if mixture := MIXTURES.get(name) or MIXTURES.get(f"{name}_M"):
        return mixture
    raise ArgumentError(f"Cannot quantize to {quantize!r}; choose one of {', '.join(MIXTURES)}.")


def recode_at_load(
    quantize: str | None, threads: int, build: Callable[[Recode], object] | None = None
) -> Recode | None:
    """What `quantize=` does to each matrix while a model loads.

    `build` takes the model's matrices. Any that it does not take get the mixture's base.
    """
    if quantize is None:
        return None
    mixture, packer = mixture_named(quantize), Packer(threads)
    if mixture.name in _UNIFORM_AT_LOAD:
        mixture = replace(mixture, output=None)
    matrices: dict[str, PackedTensor] = {}
    if build and mixture.output:
        build(matrices.setdefault)
    chosen = mixture.encodings(matrices)

    def recode(name: str, matrix: PackedTensor) -> PackedTensor:
        return packer.packed(matrix, chosen.get(name) or fitting(mixture.base, matrix))

    return recode
