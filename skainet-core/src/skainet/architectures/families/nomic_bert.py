"""nomic-bert: a post-norm encoder with RoPE and SwiGLU, and no biases in its projections."""

from dataclasses import replace
from functools import partial
from typing import Any

from skainet.architectures import ConfigValue, HParams, Network, blocks, hf
from skainet.architectures.families import bert
from skainet.architectures.family import Family, GGUFLayout, Outputs
from skainet.architectures.pooling import read_pooling
from skainet.architectures.rope import scaled_rope
from skainet.errors import UnsupportedModelError

_ROPE_BASE = 1000.0


def forward(net: Network) -> Outputs:
    hp = HParams(net)
    eps = net.config["attention.layer_norm_epsilon"].number()
    ffn_size = net.config["feed_forward_length"].count()
    attention, rope = hp.encoder_attention(), scaled_rope(net, hp.head_dim)
    bert.require_pooler(net)

    x = net.embed(net.weights.matrix("token_embd.weight", hp.n_vocab, hp.width))
    x = blocks.layer_norm(net, bert.with_token_types(net, x), "token_embd_norm", eps)
    for i in range(hp.n_layers):
        blk = f"blk.{i}"
        x = net.add(x, blocks.self_attention(net, x, blk, attention, rope))
        x = blocks.layer_norm(net, x, f"{blk}.attn_output_norm", eps)
        x = net.add(x, blocks.gated_mlp(net, x, blk, ffn_size, hp.activation))
        x = blocks.layer_norm(net, x, f"{blk}.layer_output_norm", eps)
    return Outputs(x, pooling=read_pooling(net))


# How transformers and GGUF store it. Nomic's own code has other names, which its models keep.

_OWN_KEYS = {
    "hidden_size": "n_embd",
    "intermediate_size": "n_inner",
    "num_attention_heads": "n_head",
    "num_hidden_layers": "n_layer",
    "layer_norm_eps": "layer_norm_epsilon",
    "max_position_embeddings": "max_trained_positions",
    "rope_theta": "rotary_emb_base",
}
_DEFAULTS = {"max_position_embeddings": 2048, "rope_theta": _ROPE_BASE}
# Variants that only Nomic's own code has, by the value that means none of them.
_PLAIN = {
    "activation_function": "swiglu",
    "prenorm": False,
    "causal": False,
    "use_rms_norm": False,
    "moe_every_n_layers": 0,
    "rotary_emb_fraction": 1,
    "rotary_emb_interleaved": False,
    "rotary_emb_scale_base": None,
}


def translate(config: ConfigValue) -> dict[str, Any]:
    for key, plain in _PLAIN.items():
        if config[key].given and config[key].value != plain:
            raise UnsupportedModelError(
                f"{config.origin} describes a nomic-bert with another {key}, which is not "
                f"supported; it must be {plain}."
            )
    stated = {key: config[key].otherwise(config[own]) for key, own in _OWN_KEYS.items()}
    given = {key: value for key, value in stated.items() if value.given}
    config = replace(config, value=config.value | _DEFAULTS | given)
    rope = hf.rope_keys(config, hf.rope_parameters(config), hf.head_dim(config))
    return bert.encoder_keys(config, "silu") | rope


HF = replace(
    bert.BERT,
    model_types=["nomic_bert"],
    defaults={},
    translate=translate,
    layer_prefix="layers.{}.",
    tensor_names={
        **bert.BERT.tensor_names,
        **{name: path for name, path in hf.DECODER_NAMES.items() if "_proj" in path},
        "attn_qkv": "attn.Wqkv",
        "attn_output_norm": "post_attention_layernorm",
        "layer_output_norm": "post_mlp_layernorm",
    },
    repack=partial(
        hf.renamed,
        parts={
            "encoder.layers.": "layers.",
            "emb_ln.": "embeddings.LayerNorm.",
            ".attn.out_proj.": ".self_attn.o_proj.",
            ".fc11.": ".up_proj.",
            ".fc12.": ".gate_proj.",
            ".fc2.": ".down_proj.",
            ".norm1.": ".post_attention_layernorm.",
            ".norm2.": ".post_mlp_layernorm.",
        },
    ),
)
FAMILIES = [
    Family("nomic-bert", forward, [HF], GGUFLayout(defaults={"rope.freq_base": _ROPE_BASE}))
]
