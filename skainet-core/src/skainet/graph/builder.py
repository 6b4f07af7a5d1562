"""The calls with which an architecture writes its forward pass."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from skainet.graph import ops
from skainet.graph.caches import StateCache
from skainet.graph.inputs import IndexInput, presence_of
from skainet.graph.narrowing import narrow
from skainet.graph.nodes import Graph, Node, Value
from skainet.tensors import F32, PackedTensor


def _vector(tensor: PackedTensor | None) -> PackedTensor | None:
    return tensor and tensor.encoded(F32)


def _require(holds: bool, op: str, *values: Value) -> None:
    """Check an op's operands. A failure is a family's bug, as checkpoints are checked earlier."""
    if not holds:
        raise ValueError(f"{op} does not fit operands of widths {[v.width for v in values]}")


class Builder:
    """Each call appends one op (see `ops` for the formulas) and gives its result."""

    def __init__(self) -> None:
        self._nodes: list[Node] = []
        self._inputs: dict[str, Value] = {}
        self._n_experts: dict[Value, int] = {}  # for ids, how many experts they choose from

    def finish(self, **results: Value) -> Graph:
        """The graph whose results hold the wanted rows; work that only they need skips the rest."""
        return narrow(self.finish_all_rows(**results))

    def finish_all_rows(self, **results: Value) -> Graph:
        """The graph as written: its results hold every row of the step."""
        return Graph(tuple(self._nodes), results, dict(self._inputs))

    def apply(self, op: ops.Op, *inputs: Value, width: int | None = None) -> Value:
        """Append any op that has one result, by default as wide as its first operand."""
        out = Value(width or inputs[0].width)
        self._nodes.append(Node(op, inputs, (out,)))
        return out

    def replay(
        self, graph: Graph, wanted: Sequence[Value], given: Mapping[Value, Value]
    ) -> list[Value]:
        """Append the ops by which another graph makes `wanted`, from values of this one.

        `given` has ours for some of its values. Weights and caches are shared, not copied.
        """
        needed, nodes, ours = set(wanted), [], dict(given)
        for node in reversed(graph.nodes):
            if any(value in needed and value not in given for value in node.outputs):
                needed.update(node.inputs)
                nodes.append(node)
        for node in reversed(nodes):
            outputs = tuple(replace(value) for value in node.outputs)
            ours.update(zip(node.outputs, outputs, strict=True))
            self._nodes.append(Node(node.op, tuple(ours[value] for value in node.inputs), outputs))
        return [ours[value] for value in wanted]

    def input(self, width: int, name: str | None = None) -> Value:
        """Declare a float input. Those without a name are called "0", "1" and so on."""
        name = name or str(len(self._inputs))
        _require(name not in self._inputs, f"a second input named {name!r}")
        self._inputs[name] = Value(width)
        return self._inputs[name]

    def embed(self, table: PackedTensor, by: ops.EmbedBy | IndexInput = "token") -> Value:
        return self.apply(ops.Embed(table, by), width=table.shape[1])

    def embed_positions(self, table: PackedTensor) -> Value:
        return self.embed(table, "position")

    def with_given_embeddings(self, x: Value) -> Value:
        """Replace the rows of x for which the caller gives the input "embeddings"."""
        given = self.input(x.width, "embeddings")
        return self.apply(ops.Where(presence_of("embeddings")), given, x)

    def matmul(self, x: Value, weight: PackedTensor, bias: PackedTensor | None = None) -> Value:
        _require(weight.shape[1:] == (x.width,), weight.name, x)
        return self.apply(ops.Matmul(weight, _vector(bias)), x, width=weight.shape[0])

    def rms_norm(
        self, x: Value, weight: PackedTensor | None, eps: float, size: int | None = None
    ) -> Value:
        """Normalise runs of `size` columns: by default the weight's length, or the whole row."""
        size = size or (weight.shape[0] if weight else x.width)
        _require(x.width % size == 0, "rms_norm", x)
        return self.apply(ops.Norm(size, eps, _vector(weight)), x)

    def layer_norm(
        self, x: Value, weight: PackedTensor, bias: PackedTensor | None, eps: float
    ) -> Value:
        return self.apply(ops.Norm(x.width, eps, _vector(weight), _vector(bias), center=True), x)

    def rope(self, x: Value, rope: ops.Rope) -> Value:
        """Apply RoPE. Layers that pass the same `rope` share its angles."""
        (n_pairs,) = rope.frequencies.shape
        _require(x.width % rope.head_dim == 0 and 2 * n_pairs <= rope.head_dim, "rope", x)
        _require(rope.pairing != "quarters" or n_pairs % 2 == 0, "a RoPE of uneven quarters", x)
        _require(len(rope.axes) in (0, n_pairs), "a RoPE without an axis for each frequency", x)
        return self.apply(rope, x)

    def attention(self, op: ops.Attention, q: Value, *kv: Value) -> Value:
        """Attend. `kv` is k and v, or nothing in a layer that reads an earlier layer's cache."""
        cache = op.cache
        fits = all(value.width == cache.n_kv_heads * cache.head_dim for value in kv)
        _require(fits and q.width == op.n_heads * cache.head_dim, "attention", q, *kv)
        _require(op.causal or not cache.window, "a window in bidirectional attention", q)
        _require(op.reach is None or op.reach > 0, "attention's reach", q)
        if op.sinks:
            _require(op.sinks.shape == (op.n_heads,), op.sinks.name, q)
            op = replace(op, sinks=_vector(op.sinks))
        if bias := op.position_bias:
            _require(bias.shape[:-1] == (op.n_heads,) and bias.shape[-1] % 2 == 1, bias.name, q)
            op = replace(op, position_bias=_vector(bias))
        return self.apply(op, q, *kv)

    def add(self, a: Value, b: Value) -> Value:
        _require(a.width == b.width, "add", a, b)
        return self.apply(ops.Add(), a, b)

    def multiply(self, a: Value, b: Value) -> Value:
        _require(a.width % b.width == 0, "multiply", a, b)
        return self.apply(ops.Multiply(), a, b)

    def affine(
        self,
        x: Value,
        factor: float = 1.0,
        weight: PackedTensor | None = None,
        bias: PackedTensor | None = None,
    ) -> Value:
        """x * factor * weight + bias, where `weight` and `bias` are vectors."""
        return self.apply(ops.Affine(factor, _vector(weight), _vector(bias)), x)

    def clamp(self, x: Value, low: PackedTensor, high: PackedTensor) -> Value:
        _require(low.shape == high.shape == (1,), "clamp", x)
        return self.apply(ops.Clamp(low.encoded(F32), high.encoded(F32)), x)

    def activation(self, x: Value, function: ops.ActivationKind) -> Value:
        return self.apply(ops.Activation(function), x)

    def clamped_swiglu(self, gate: Value, up: Value, gain: float, limit: float) -> Value:
        _require(gate.width == up.width and limit > 0, "clamped_swiglu", gate, up)
        return self.apply(ops.ClampedSwiglu(gain, limit), gate, up)

    def slice(self, x: Value, start: int, size: int, period: int | None = None) -> Value:
        period = period or x.width
        _require(x.width % period == 0 and start + size <= period, "slice", x)
        return self.apply(ops.Slice(start, size, period), x, width=x.width // period * size)

    def route(
        self, scores: Value, n_chosen: int, *, normalize: bool = True, given: Value | None = None
    ) -> tuple[Value, Value]:
        """Choose the experts with the best `scores`: their ids, and their shares in the sum.

        The shares are `given`, or else the scores' softmax.
        """
        inputs = (scores, given) if given else (scores,)
        _require(inputs[-1].width == scores.width, "route", *inputs)
        ids, shares = Value(n_chosen, dtype="int32"), Value(n_chosen)
        self._nodes.append(Node(ops.Route(n_chosen, normalize), inputs, (ids, shares)))
        self._n_experts[ids] = scores.width
        return ids, shares

    def expert_matmul(
        self,
        x: Value,
        ids: Value,
        experts: tuple[PackedTensor, ...],
        bias: PackedTensor | None = None,
    ) -> Value:
        rows, columns = experts[0].shape
        _require(x.width in (columns, columns * ids.width), experts[0].name, x)
        _require(len(experts) == self._n_experts[ids], experts[0].name, ids)
        _require(not bias or bias.shape == (len(experts), rows), experts[0].name, ids)
        return self.apply(ops.ExpertMatmul(experts, _vector(bias)), x, ids, width=rows * ids.width)

    def expert_sum(
        self, y: Value, ids: Value, shares: Value, scales: PackedTensor | None = None
    ) -> Value:
        _require(not scales or scales.shape == (self._n_experts[ids],), "expert_sum", ids)
        return self.apply(
            ops.ExpertSum(_vector(scales)), y, ids, shares, width=y.width // ids.width
        )

    def short_conv(self, x: Value, weight: PackedTensor) -> Value:
        width, taps = weight.shape
        _require(width == x.width and taps > 1, weight.name, x)
        cache = StateCache(weight.name, (taps - 1, width), width)
        return self.apply(ops.ShortConv(weight.encoded(F32), cache), x)

    def delta_rule(
        self, op: ops.DeltaRule, q: Value, k: Value, v: Value, g: Value, beta: Value
    ) -> Value:
        heads, key_dim, value_dim = op.cache.shape
        fits = q.width == k.width and q.width % key_dim == 0 and v.width == heads * value_dim
        _require(fits and g.width == beta.width == heads, "delta_rule", q, k, v, g, beta)
        cache = replace(op.cache, log_width=k.width + v.width + g.width + beta.width)
        return self.apply(replace(op, cache=cache), q, k, v, g, beta, width=v.width)

    def selective_scan(
        self,
        x: Value,
        dt: Value,
        b: Value,
        c: Value,
        rates: PackedTensor,
        skip: PackedTensor,
        n_groups: int,
    ) -> Value:
        fits = b.width == c.width and rates.shape == skip.shape == (dt.width,)
        is_uneven = x.width % dt.width or dt.width % n_groups or b.width % n_groups
        _require(fits and not is_uneven, "selective_scan", x, dt, b, c)
        shape = (dt.width, b.width // n_groups, x.width // dt.width)
        cache = StateCache(rates.name, shape, x.width + dt.width + b.width)
        op = ops.SelectiveScan(rates.encoded(F32), skip.encoded(F32), cache)
        return self.apply(op, x, dt, b, c)

    def candidates(self, logits: Value, count: int) -> tuple[Value, Value, Value]:
        """Pick the `count` best logits: their ids, their values and the row's log-sum-exps."""
        count = min(count, logits.width)
        outputs = Value(count, dtype="int32"), Value(count), Value(2)
        self._nodes.append(Node(ops.Candidates(count), (logits,), outputs))
        return outputs
