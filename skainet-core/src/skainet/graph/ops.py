"""The operations of a graph. An op holds attributes and weights; a `Node` adds operands.

Operands are matrices with one row per token. Unless an op names a cache, each output row depends
on the same row of the inputs alone. Matrices keep their file's encoding; vectors are F32.
"""

import re
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import ClassVar, Literal, get_args

from skainet.graph import inputs
from skainet.graph.caches import KVCache, StateCache
from skainet.graph.inputs import IndexInput
from skainet.tensors import PackedTensor

ActivationKind = Literal["silu", "gelu_tanh", "gelu_erf", "sigmoid", "tanh", "softplus", "relu2"]
PoolingMethod = Literal["cls", "max", "mean", "mean_sqrt_len", "weighted_mean", "last"]
POOLING_METHODS: tuple[PoolingMethod, ...] = get_args(PoolingMethod)
EmbedBy = Literal["token", "position", "token_type"]
_EMBED_BY = {"token": inputs.IDS, "position": inputs.POSITIONS, "token_type": inputs.TOKEN_TYPES}


@dataclass(frozen=True, eq=False)
class Op:
    """The base of all ops."""

    kind: ClassVar[str]
    """The class's name in snake case, as bindings and traces show it."""

    def __init_subclass__(cls) -> None:
        cls.kind = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", cls.__name__).lower()

    @cached_property
    def tensors(self) -> tuple[PackedTensor, ...]:
        """Every weight that the op holds, the main one first."""
        found: list[object] = []
        for attribute in fields(self):
            value = getattr(self, attribute.name)
            found.extend(value if isinstance(value, tuple) else [value])
        return tuple(item for item in found if isinstance(item, PackedTensor))

    @property
    def index(self) -> IndexInput | None:
        """The integer input that the op reads for each row, if any."""
        return None


@dataclass(frozen=True, eq=False)
class Embed(Op):
    """() -> the row of `table` at each token's id, position or type, or at another input."""

    table: PackedTensor
    by: EmbedBy | IndexInput = "token"

    @property
    def index(self) -> IndexInput:
        return self.by if isinstance(self.by, IndexInput) else _EMBED_BY[self.by]


@dataclass(frozen=True, eq=False)
class Matmul(Op):
    """(x) -> x @ weight.T + bias."""

    weight: PackedTensor
    bias: PackedTensor | None = None


@dataclass(frozen=True, eq=False)
class Norm(Op):
    """(x) -> x / sqrt(mean(x^2) + eps) * weight + bias, over each run of `size` columns.

    With `center`, the run's mean is subtracted first, which makes it a LayerNorm.
    """

    size: int
    eps: float
    weight: PackedTensor | None = None
    bias: PackedTensor | None = None
    center: bool = False


@dataclass(frozen=True, eq=False)
class Rope(Op):
    """(x) -> each head with pair i rotated by position * frequencies[i], times `scale`.

    With n frequencies, pair i is columns (2i, 2i + 1) of a head for "neighbours" and (i, i + n)
    for "halves". "quarters" pairs the halves of the first n columns, and then those of the next n.
    Columns from 2n on pass through. The angle is a float32 product.
    """

    frequencies: PackedTensor
    head_dim: int
    pairing: Literal["neighbours", "halves", "quarters"]
    scale: float = 1.0
    axes: tuple[int, ...] = ()
    """For positions of several columns (M-RoPE), the column that each frequency reads."""

    @property
    def stride(self) -> int:
        """The distance between the two columns of a pair."""
        (n_pairs,) = self.frequencies.shape
        return {"neighbours": 1, "halves": n_pairs, "quarters": n_pairs // 2}[self.pairing]

    @property
    def index(self) -> IndexInput:
        return replace(inputs.POSITIONS, width=max(self.axes, default=0) + 1)


@dataclass(frozen=True, eq=False)
class Attention(Op):
    """(q, k, v) or (q) -> softmax(cap(scale * q . K)) V, for each head.

    k and v are first written to the cache, where finite values saturate, and read back from it. A
    layer that shares another's cache has neither. Query head h uses KV head
    h // (n_heads / n_kv_heads). cap(s) is softcap * tanh(s / softcap). A query sees its sequence
    up to the position in `index`. Unless `causal`, that is every row of the sequence, all of which
    are in this step; such layers can share one cache, as each overwrites it.
    """

    cache: KVCache
    n_heads: int
    scale: float
    softcap: float | None = None
    causal: bool = True
    sinks: PackedTensor | None = None
    """For each query head, one more score in its softmax, which has no value."""
    growth: float = 0.0
    """At cache position p, `scale` is multiplied by 1 + growth * log(1 + p // growth_period)."""
    growth_period: int = 1
    reach: int | None = None
    """A window in both directions: a query sees no key that is more positions away than this."""
    position_bias: PackedTensor | None = None
    """(n_heads, 2r + 1), added to the scaled scores: column r + d is for a key that is d positions
    after the query. Distances beyond r count as r."""
    sees_ahead: bool = True
    """Whether a causal query sees up to the input "last_visible", or only up to its own row."""

    @property
    def index(self) -> IndexInput:
        if not self.causal:
            return inputs.SEGMENT_END
        return inputs.LAST_VISIBLE if self.sees_ahead else inputs.OWN_POSITION


@dataclass(frozen=True, eq=False)
class Add(Op):
    """(a, b) -> a + b."""


@dataclass(frozen=True, eq=False)
class Multiply(Op):
    """(a, b) -> a * b, where each column of b serves an equal run of a's: one, a head, or all."""


@dataclass(frozen=True, eq=False)
class Affine(Op):
    """(x) -> x * factor * weight + bias, with vectors as wide as x."""

    factor: float = 1.0
    weight: PackedTensor | None = None
    bias: PackedTensor | None = None


@dataclass(frozen=True, eq=False)
class Clamp(Op):
    """(x) -> min(max(x, low), high). The bounds have one value each, which may be infinite."""

    low: PackedTensor
    high: PackedTensor


@dataclass(frozen=True, eq=False)
class Activation(Op):
    """(x) -> function(x). "relu2" is max(x, 0)^2."""

    function: ActivationKind


@dataclass(frozen=True, eq=False)
class ClampedSwiglu(Op):
    """(gate, up) -> g * sigmoid(gain * g) * (u + 1).

    g is min(gate, limit), and u is up clipped to [-limit, limit]. The limit is positive.
    """

    gain: float
    limit: float


@dataclass(frozen=True, eq=False)
class Slice(Op):
    """(x) -> columns [start, start + size) of each run of `period` columns, side by side."""

    start: int
    size: int
    period: int


@dataclass(frozen=True, eq=False)
class Select(Op):
    """(x) -> the rows whose results the step wants. The builder places it; models never do."""


@dataclass(frozen=True, eq=False)
class Pool(Op):
    """(x) -> for each wanted row, one vector of its sequence's rows by each method, side by side.

    Those are the rows from the position in `index` up to the wanted one, which always counts. The
    sequence starts in this step. "cls" is the first of them, "mean_sqrt_len" their sum over the
    root of their number, and "weighted_mean" weighs each by its position + 1.
    """

    methods: tuple[PoolingMethod, ...]

    @property
    def index(self) -> IndexInput:
        return inputs.POOLED_FROM


@dataclass(frozen=True, eq=False)
class Where(Op):
    """(a, b) -> the row of a where `condition` is not 0, and otherwise that of b."""

    condition: IndexInput

    @property
    def index(self) -> IndexInput:
        return self.condition


@dataclass(frozen=True, eq=False)
class Route(Op):
    """(scores) -> (ids: int32, shares): the `n_chosen` best experts and their softmax shares.

    The best comes first, and the lower id wins a tie. With `normalize` the shares sum to 1.
    A second operand gives each expert's share in place of the softmax.
    """

    n_chosen: int
    normalize: bool = True


@dataclass(frozen=True, eq=False)
class ExpertMatmul(Op):
    """(x, ids) -> x @ experts[id].T + bias[id] for each chosen id, side by side.

    x is either one input for all choices or one for each, side by side. The experts have one
    shape and one encoding.
    """

    experts: tuple[PackedTensor, ...]
    bias: PackedTensor | None = None


@dataclass(frozen=True, eq=False)
class ExpertSum(Op):
    """(y, ids, shares) -> the sum over choices, in order, of y[choice] * share * scales[id]."""

    scales: PackedTensor | None = None


@dataclass(frozen=True, eq=False)
class ShortConv(Op):
    """(x) -> y[t, c] = sum over j of weight[c, j] * x[t - (taps - 1) + j, c], along a sequence.

    weight is (width, taps). The state is (taps - 1, width): the latest inputs, oldest first.
    The log holds x.
    """

    weight: PackedTensor
    cache: StateCache


@dataclass(frozen=True, eq=False)
class DeltaRule(Op):
    """(q, k, v, g, beta) -> the gated delta rule, token by token.

    The state is (value heads, key_dim, value_dim); g and beta have a column per value head. For
    each: S *= exp(g); S += outer(k, beta * (v - k @ S)); y = q @ S. Value head h takes q and k from
    key head h // (value heads / key heads) if "grouped", and h % (key heads) if "tiled". The log
    holds k, v, g and beta.
    """

    cache: StateCache
    order: Literal["grouped", "tiled"]


@dataclass(frozen=True, eq=False)
class SelectiveScan(Op):
    """(x, dt, b, c) -> Mamba-2's scan, token by token.

    The state is (heads, state_size, head_dim); dt, `rates` and `skip` have a column per head. For
    each: S = S * exp(dt * rate) + outer(b, dt * x); y = c @ S + skip * x. Head h takes b and c from
    group h // (heads / groups). The log holds x, dt and b.
    """

    rates: PackedTensor
    skip: PackedTensor
    cache: StateCache


@dataclass(frozen=True, eq=False)
class Candidates(Op):
    """(logits) -> (ids: int32, their logits, totals), so that sampling need not read them all.

    The `count` largest logits come in falling order, and the lower id wins a tie. totals has two
    columns: log(sum(exp(logits))), and the same of logits / temperature (the first again at
    temperature 0). The first is not finite if any logit is NaN or +inf.
    """

    count: int
