"""Llama, and the models that share its forward pass: Mistral and Mixtral."""

from typing import Any

from skainet.architectures import ConfigValue, DecoderHParams, Network, blocks, hf
from skainet.architectures.family import Family, GGUFLayout, Outputs
from skainet.architectures.hf import HFLayout


def forward(
    net: Network, has_rope: list[bool] | None = None, hp: DecoderHParams | None = None
) -> Outputs:
    """The pre-norm decoder. `has_rope` says which layers apply RoPE, if not all do."""
    hp = hp or DecoderHParams(net)
    x, table = blocks.embed_tokens(net, hp.n_vocab, hp.width)
    for i in hp.layers:
        blk = f"blk.{i}"
        rope = hp.rope if has_rope is None or has_rope[i] else None
        h = blocks.rms_norm(net, x, f"{blk}.attn_norm", hp.eps)
        x = net.add(x, blocks.self_attention(net, h, blk, hp.attention(i), rope))
        h = blocks.rms_norm(net, x, f"{blk}.ffn_norm", hp.eps)
        if net.config["expert_count"].count(0):
            x = net.add(x, blocks.mixture_of_experts(net, h, blk, hp.experts(i), hp.activation))
        else:
            x = net.add(x, blocks.gated_mlp(net, h, blk, hp.ffn_size(i), hp.activation))
    x = blocks.rms_norm(net, x, "output_norm", hp.eps)
    return Outputs(x, blocks.lm_head(net, x, table))


# How transformers and GGUF store them.


def mistral_keys(config: ConfigValue) -> dict[str, Any]:
    keys = hf.decoder_keys(config)
    return keys | hf.window_keys(config, [True] * keys["block_count"])


GGUF = GGUFLayout(rope_pairing="neighbours")
LLAMA = HFLayout(model_types=["llama"], defaults={"max_position_embeddings": 2048})
MISTRAL = HFLayout(
    model_types=["mistral", "ministral"],
    defaults={"max_position_embeddings": 131072, "num_key_value_heads": 8, "sliding_window": 4096},
    translate=mistral_keys,
)
MIXTRAL = HFLayout(
    model_types=["mixtral"],
    defaults={**MISTRAL.defaults, "rms_norm_eps": 1e-5, "rope_theta": 1e6, "sliding_window": None},
    translate=lambda config: mistral_keys(config) | hf.expert_keys(config),
    tensor_names={
        **hf.DECODER_NAMES,
        "ffn_gate_inp": "block_sparse_moe.gate",
        "ffn_gate_exp": "block_sparse_moe.experts.{}.w1",
        "ffn_down_exp": "block_sparse_moe.experts.{}.w2",
        "ffn_up_exp": "block_sparse_moe.experts.{}.w3",
    },
)
FAMILIES = [Family("llama", forward, [LLAMA, MISTRAL, MIXTRAL], GGUF)]
