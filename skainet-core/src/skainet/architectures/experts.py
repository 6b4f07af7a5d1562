"""The block of routed experts, which takes the place of a feed-forward block or runs beside one."""

from typing import Any

from skainet.architectures.decoder import Decoder
from skainet.architectures.settings import Setting
from skainet.architectures.weights import Experts
from skainet.graph import Value
from skainet.tensors import PackedTensor

HF_NAMES = {
    "ffn_gate_inp": "mlp.gate",
    "ffn_gate_up_exps.weight": "mlp.experts.gate_up_proj",
    "ffn_down_exps.weight": "mlp.experts.down_proj",
    "ffn_gate_exp": "mlp.experts.{}.gate_proj",
    "ffn_up_exp": "mlp.experts.{}.up_proj",
    "ffn_down_exp": "mlp.experts.{}.down_proj",
}


def translate(config: Setting) -> dict[str, Any]:
    n_chosen = config["num_experts_per_tok"].otherwise(config["top_k_experts"])
    size = config["moe_intermediate_size"].otherwise(config["intermediate_size"])
    count = config["num_experts"].otherwise(config["num_local_experts"]).count()
    return {
        "expert_count": count,
        "expert_used_count": n_chosen.count(most=count),
        "expert_feed_forward_length": size.count(),
    }


def scores(model: Decoder, x: Value, i: int) -> Value:
    """The router is never quantised: it is small, and its errors would choose other experts."""
    count = model.settings["expert_count"].count()
    return model.g.matmul(x, model.weights.tensor(f"blk.{i}.ffn_gate_inp.weight", count, x.width))


def mix(model: Decoder, x: Value, scores: Value, i: int, scales: PackedTensor | None) -> Value:
    """The outputs of the experts with the best scores, summed by their shares."""
    g, settings, count = model.g, model.settings, scores.width
    size = settings["expert_feed_forward_length"].otherwise(model.ffn_sizes[i]).count()
    gates, ups = _gates_and_ups(model, i, count, size)
    downs = model.weights.experts(f"blk.{i}.ffn_down_exps.weight", count, model.width, size)

    n_chosen = settings["expert_used_count"].count(most=count)
    ids, shares = g.route(scores, n_chosen, normalize=settings["expert_weights_norm"].flag(True))
    hidden = model.gated(g.expert_matmul(x, ids, gates), g.expert_matmul(x, ids, ups))
    return g.expert_sum(g.expert_matmul(hidden, ids, downs), ids, shares, scales)


def routed(model: Decoder, x: Value, i: int) -> Value:
    """The usual block, in which the router and the experts read the same input."""
    return mix(model, x, scores(model, x, i), i, None)


def _gates_and_ups(model: Decoder, i: int, count: int, size: int) -> tuple[Experts, Experts]:
    weights, width = model.weights, model.width
    if weights.has("ffn_gate_up_exps.weight"):
        fused = weights.experts(f"blk.{i}.ffn_gate_up_exps.weight", count, 2 * size, width)
        return tuple(e.rows(0, size) for e in fused), tuple(e.rows(size, 2 * size) for e in fused)
    return (
        weights.experts(f"blk.{i}.ffn_gate_exps.weight", count, size, width),
        weights.experts(f"blk.{i}.ffn_up_exps.weight", count, size, width),
    )
