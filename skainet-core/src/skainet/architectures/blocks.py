"""The blocks that forward passes share: plain functions of a tensor name or prefix, and sizes.

Each takes its weights from the network, appends its ops and returns their result. `name` is a
tensor's name without ".weight" or ".bias". `blk` is the prefix of a layer's tensors, such as
"blk.3", to which a block adds GGUF's usual names.
"""

from dataclasses import dataclass, replace

from skainet.architectures.network import Network
from skainet.architectures.weights import Experts
from skainet.graph import Value, ops
from skainet.tensors import F32, Bytes, PackedTensor


def _bias(net: Network, name: str, size: int) -> PackedTensor | None:
    return net.weights.tensor(f"{name}.bias", size) if net.weights.has(f"{name}.bias") else None


def linear(net: Network, x: Value, name: str, size: int) -> Value:
    """A projection to `size` columns, with its bias if the model has one."""
    weight = net.weights.matrix(f"{name}.weight", size, x.width)
    return _project(net, x, name, weight, _bias(net, name, size))


def linear_of_pair(net: Network, a: Value, b: Value, name: str, size: int) -> Value:
    """A projection of two equally wide values side by side, by a copy of each half of a matrix."""
    whole = net.weights.matrix(f"{name}.weight", size, 2 * a.width)
    if a.width % whole.encoding.block_size:
        whole = whole.encoded(F32)

    def half(index: int) -> PackedTensor:
        def read() -> Bytes:
            return replace(whole).data.reshape(size, 2, -1)[:, index].copy()

        return replace(whole, shape=(size, a.width), read=read, adapter="half of the columns")

    first = _project(net, a, name, half(0), _bias(net, name, size))
    return net.add(first, _project(net, b, name, half(1), None))


def _project(
    net: Network, x: Value, name: str, weight: PackedTensor, bias: PackedTensor | None
) -> Value:
    """x times a matrix, times the one scale that NVFP4 files keep beside it, plus a bias."""
    net.weights.skip(f"{name}.input_scale")  # for hardware that rounds activations to four bits
    if f"{name}.scale" not in net.weights:
        return net.matmul(x, weight, bias)
    y = net.matmul(x, weight)
    return net.affine(y, weight=repeated(net, f"{name}.scale", y.width), bias=bias)


def repeated(net: Network, name: str, size: int) -> PackedTensor:
    """A tensor of one value, as a vector of `size` columns."""
    return net.weights.tensor(name, 1).adapted("repeated", lambda s: s.repeat(size), (size,))


def fused_linears(net: Network, x: Value, name: str, *sizes: int) -> list[Value]:
    """Several projections whose rows follow each other in one matrix."""
    weight = net.weights.matrix(f"{name}.weight", sum(sizes), x.width)
    bias = _bias(net, name, sum(sizes))
    results, start = [], 0
    for size in sizes:
        stop = start + size
        own_bias = bias and bias.reshaped(sum(sizes), 1).rows(start, stop).reshaped(size)
        results.append(_project(net, x, name, weight.rows(start, stop), own_bias))
        start = stop
    return results


def linears(net: Network, x: Value, blk: str, fused: str, **sizes: int) -> list[Value]:
    """A projection for each keyword, from its own matrix, or from `fused` if the file has that."""
    if f"{blk}.{fused}.weight" in net.weights:
        return fused_linears(net, x, f"{blk}.{fused}", *sizes.values())
    return [linear(net, x, f"{blk}.{role}", size) for role, size in sizes.items()]


def rms_norm(net: Network, x: Value, name: str, eps: float, size: int | None = None) -> Value:
    """RMSNorm of the whole row, or of each head of `size` columns."""
    return net.rms_norm(x, net.weights.tensor(f"{name}.weight", size or x.width), eps)


def layer_norm(net: Network, x: Value, name: str, eps: float, *, has_bias: bool = True) -> Value:
    """LayerNorm, with a weight and usually a bias."""
    weight = net.weights.tensor(f"{name}.weight", x.width)
    bias = net.weights.tensor(f"{name}.bias", x.width) if has_bias else None
    return net.layer_norm(x, weight, bias, eps)


def embed_tokens(
    net: Network, n_vocab: int, width: int, scale: float | None = None
) -> tuple[Value, PackedTensor]:
    """The token embeddings times `scale`, and their table, which a tied head uses again."""
    table = net.weights.matrix("token_embd.weight", n_vocab, width)
    x = net.embed(table)
    return net.with_given_embeddings(x if scale is None else net.affine(x, scale)), table


def lm_head(net: Network, x: Value, table: PackedTensor, softcap: float = 0) -> Value:
    """The logits, from the model's own head or else from the embedding `table`.

    With a `softcap` they become softcap * tanh(logits / softcap).
    """
    if softcap:
        logits = lm_head(net, net.affine(x, 1 / softcap), table)
        return net.affine(net.activation(logits, "tanh"), softcap)
    if net.weights.has("output.weight"):
        return linear(net, x, "output", table.n_rows)
    net.weights.skip("output.weight")  # a stored copy of the tied head
    return net.matmul(x, table)


def qkv(net: Network, x: Value, blk: str, op: ops.Attention) -> list[Value]:
    """The queries, keys and values for an attention op."""
    q_size, kv_size = op.n_heads * op.cache.head_dim, op.cache.n_kv_heads * op.cache.head_dim
    return linears(net, x, blk, "attn_qkv", attn_q=q_size, attn_k=kv_size, attn_v=kv_size)


def self_attention(
    net: Network,
    x: Value,
    blk: str,
    op: ops.Attention,
    rope: ops.Rope | None = None,
    qk_norm_eps: float | None = None,
    head_gates: Value | None = None,
) -> Value:
    """Attention with its four projections.

    Each head of the queries and keys gets an RMSNorm if `qk_norm_eps` is given, and then `rope`.
    `head_gates` has a factor for each head's result.
    """

    def norm_and_rope(heads: Value, norm: str) -> Value:
        if qk_norm_eps:
            heads = rms_norm(net, heads, f"{blk}.{norm}", qk_norm_eps, op.cache.head_dim)
        return net.rope(heads, rope) if rope else heads

    q, k, v = qkv(net, x, blk, op)
    y = net.attention(op, norm_and_rope(q, "attn_q_norm"), norm_and_rope(k, "attn_k_norm"), v)
    y = net.multiply(y, head_gates) if head_gates else y
    return linear(net, y, f"{blk}.attn_output", x.width)


def gated(net: Network, gate: Value, x: Value, activation: ops.ActivationKind) -> Value:
    """activation(gate) * x."""
    return net.multiply(net.activation(gate, activation), x)


def mlp(
    net: Network, x: Value, blk: str, size: int, activation: ops.ActivationKind, suffix: str = ""
) -> Value:
    """down(activation(up(x))). `suffix` ends the two names."""
    up = linear(net, x, f"{blk}.ffn_up{suffix}", size)
    return linear(net, net.activation(up, activation), f"{blk}.ffn_down{suffix}", x.width)


def gated_mlp(
    net: Network, x: Value, blk: str, size: int, activation: ops.ActivationKind, suffix: str = ""
) -> Value:
    """down(activation(gate(x)) * up(x)): SwiGLU or GeGLU. `suffix` ends the three names."""
    gate = linear(net, x, f"{blk}.ffn_gate{suffix}", size)
    up = linear(net, x, f"{blk}.ffn_up{suffix}", size)
    return linear(net, gated(net, gate, up, activation), f"{blk}.ffn_down{suffix}", x.width)


def short_conv(net: Network, x: Value, name: str, taps: int) -> Value:
    """A causal depthwise convolution along the sequence, with its bias if the model has one."""
    x = net.short_conv(x, net.weights.tensor(f"{name}.weight", x.width, taps))
    bias = _bias(net, name, x.width)
    return net.affine(x, bias=bias) if bias else x


@dataclass(frozen=True)
class ExpertSizes:
    """A mixture of `count` experts, of which each token uses `n_chosen`."""

    count: int
    n_chosen: int
    ffn_size: int
    normalize: bool = True
    """Whether the weights of the chosen experts are scaled to sum to 1."""
    is_sigmoid: bool = False
    """Whether those weights are each score's sigmoid, in place of the scores' softmax."""
    scale: float = 1.0
    """A last factor on the weights."""
    is_gated: bool = True
    """Whether the experts are gated MLPs or plain ones."""


def mixture_of_experts(
    net: Network, x: Value, blk: str, sizes: ExpertSizes, activation: ops.ActivationKind
) -> Value:
    """The usual sparse block, in which the router and the experts read the same input."""
    return routed_experts(net, x, router(net, x, blk, sizes.count), blk, sizes, activation)


def router(net: Network, x: Value, blk: str, n_experts: int) -> Value:
    """A score for each expert. The matrix is never quantised, as errors would choose others."""
    return net.matmul(x, net.weights.tensor(f"{blk}.ffn_gate_inp.weight", n_experts, x.width))


def routed_experts(
    net: Network,
    x: Value,
    scores: Value,
    blk: str,
    sizes: ExpertSizes,
    activation: ops.ActivationKind,
    scales: PackedTensor | None = None,
) -> Value:
    """The weighted sum of the chosen experts' MLPs, each times its entry of `scales`."""
    count, size = sizes.count, sizes.ffn_size
    ids, shares = _choose_experts(net, scores, blk, sizes)
    if sizes.is_gated:
        gates, ups = _gates_and_ups(net, blk, count, size, x.width)
        y = gated(net, net.expert_matmul(x, ids, gates), net.expert_matmul(x, ids, ups), activation)
    else:
        ups = net.weights.experts(f"{blk}.ffn_up_exps.weight", count, size, x.width)
        y = net.activation(net.expert_matmul(x, ids, ups), activation)
    downs = net.weights.experts(f"{blk}.ffn_down_exps.weight", count, x.width, size)
    return net.expert_sum(net.expert_matmul(y, ids, downs), ids, shares, scales)


def _choose_experts(
    net: Network, scores: Value, blk: str, sizes: ExpertSizes
) -> tuple[Value, Value]:
    """The chosen experts' ids and weights. A sigmoid router's bias moves only its choice."""
    given = net.activation(scores, "sigmoid") if sizes.is_sigmoid else None
    if given and (bias := _bias(net, f"{blk}.exp_probs_b", sizes.count)):
        scores = net.affine(given, bias=bias)
    ids, shares = net.route(scores, sizes.n_chosen, normalize=sizes.normalize, given=given)
    return ids, shares if sizes.scale == 1 else net.affine(shares, sizes.scale)


def _gates_and_ups(
    net: Network, blk: str, count: int, size: int, width: int
) -> tuple[Experts, Experts]:
    """The experts' gate and up matrices, whether the file fuses them or not."""
    is_apart = f"{blk}.ffn_gate_exps.weight" in net.weights  # a head may differ from its model
    if net.weights.has(name := f"{blk}.ffn_gate_up_exps.weight") and not is_apart:
        fused = net.weights.experts(name, count, 2 * size, width)
        return tuple(e.rows(0, size) for e in fused), tuple(e.rows(size, 2 * size) for e in fused)
    return (
        net.weights.experts(f"{blk}.ffn_gate_exps.weight", count, size, width),
        net.weights.experts(f"{blk}.ffn_up_exps.weight", count, size, width),
    )
