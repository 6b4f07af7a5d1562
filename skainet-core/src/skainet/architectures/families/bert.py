"""BERT, RoBERTa and DistilBERT: post-norm encoders whose hidden states are pooled to one vector."""

from dataclasses import replace
from typing import Any, Literal

from skainet.architectures import ConfigValue, HParams, Network, Pooling, blocks, hf
from skainet.architectures.family import Family, GGUFLayout, Outputs
from skainet.architectures.hf import HFLayout
from skainet.errors import UnsupportedModelError
from skainet.graph import KVCache, Value, ops
from skainet.tensors import PackedTensor

_ACTIVATION = "gelu"
_PROJECTIONS = ("attn_q", "attn_k", "attn_v", "attn_qkv", "attn_output", "ffn_up", "ffn_down")
_POOLING_TYPES: dict[int, Literal["mean", "cls", "last"]] = {1: "mean", 2: "cls", 3: "last"}


def forward(net: Network) -> Outputs:
    net.weights.require(*(f"{name}.bias" for name in _PROJECTIONS))
    hp, pooling = HParams(net, _ACTIVATION), read_pooling(net.config)
    eps = net.config["attention.layer_norm_epsilon"].number()
    ffn_size = net.config["feed_forward_length"].count()
    # A text is one step, so the layers can overwrite one cache.
    cache = KVCache("encoder", hp.n_heads, hp.head_dim)
    attention = ops.Attention(cache, hp.n_heads, hp.head_dim**-0.5, causal=False)

    x = blocks.layer_norm(net, embeddings(net, hp), "token_embd_norm", eps)
    for i in range(hp.n_layers):
        blk = f"blk.{i}"
        x = net.add(x, blocks.self_attention(net, x, blk, attention))
        x = blocks.layer_norm(net, x, f"{blk}.attn_output_norm", eps)
        x = net.add(x, blocks.mlp(net, x, blk, ffn_size, hp.activation))
        x = blocks.layer_norm(net, x, f"{blk}.layer_output_norm", eps)
    return Outputs(x, pooling=pooling)


def embeddings(net: Network, hp: HParams) -> Value:
    """The sum of the embeddings of the token, its position and its type."""
    weights, width = net.weights, hp.width
    tokens = weights.matrix("token_embd.weight", hp.n_vocab, width)
    # RoBERTa's table starts with rows that no position uses. Its GGUFs leave them out.
    start = net.config["position_offset"].count(0) if net.hf_order else 0
    stop = start + hp.context
    positions = weights.tensor("position_embd.weight", stop, width).rows(start, stop)
    x = net.add(net.embed(tokens), net.embed_positions(positions))
    if not net.config["has_token_types"].flag(True):
        return x
    types = weights.tensor("token_types.weight", weights.n_rows("token_types.weight", width), width)
    return net.affine(x, bias=types.rows(0, 1).reshaped(width))  # a single text has type 0


def read_pooling(config: ConfigValue) -> Pooling:
    kind = config["pooling_type"].count(0) or 1
    if kind not in _POOLING_TYPES:
        raise UnsupportedModelError(
            f"{config.origin} has the pooling type {kind}, as a reranker does; only models "
            "that give embeddings are supported."
        )
    return Pooling(_POOLING_TYPES[kind], config["pooling_normalize"].flag(True))


# How transformers and GGUF store them.


def bert_keys(config: ConfigValue) -> dict[str, Any]:
    config["position_embedding_type"].choice(["absolute"], "absolute")
    if config["is_decoder"].flag(False):
        config["is_decoder"].reject("false, as only encoders of this family are supported")
    keys = hf.model_keys(config, _ACTIVATION)
    return keys | {
        "attention.causal": False,
        "attention.layer_norm_epsilon": config["layer_norm_eps"].number(1e-12),
        **hf.pooling_keys(config, keys["context_length"]),
    }


def roberta_keys(config: ConfigValue) -> dict[str, Any]:
    """RoBERTa's positions count on from its padding id."""
    keys, offset = bert_keys(config), config["pad_token_id"].count(0) + 1
    return keys | {"position_offset": offset, "context_length": keys["context_length"] - offset}


def distilbert_keys(config: ConfigValue) -> dict[str, Any]:
    """DistilBERT has no token types, and its own names for the sizes."""
    renamed = {
        "hidden_size": config["dim"],
        "intermediate_size": config["hidden_dim"],
        "num_attention_heads": config["n_heads"],
        "num_hidden_layers": config["n_layers"],
        "hidden_act": config["activation"],
    }
    return bert_keys(replace(config, value=config.value | renamed)) | {"has_token_types": False}


def drop_unused_positions(net: Network, name: str, tensor: PackedTensor) -> PackedTensor:
    if name == "position_embd.weight":
        return tensor.rows(net.config["position_offset"].count(0), tensor.n_rows)
    return tensor


BERT = HFLayout(
    model_types=["bert"],
    defaults={"max_position_embeddings": 512},
    translate=bert_keys,
    layer_prefix="encoder.layer.{}.",
    tensor_names={
        "token_embd": "embeddings.word_embeddings",
        "token_types": "embeddings.token_type_embeddings",
        "position_embd": "embeddings.position_embeddings",
        "token_embd_norm": "embeddings.LayerNorm",
        "attn_q": "attention.self.query",
        "attn_k": "attention.self.key",
        "attn_v": "attention.self.value",
        "attn_output": "attention.output.dense",
        "attn_output_norm": "attention.output.LayerNorm",
        "ffn_up": "intermediate.dense",
        "ffn_down": "output.dense",
        "layer_output_norm": "output.LayerNorm",
    },
    optional_tensors=lambda config: set(),
    ignored_tensors=r"(pooler|cls|lm_head)\.|embeddings\.(position|token_type)_ids$",
)
ROBERTA = replace(
    BERT,
    model_types=["roberta", "xlm-roberta"],
    defaults={**BERT.defaults, "pad_token_id": 1},
    translate=roberta_keys,
)
DISTILBERT = replace(
    BERT,
    model_types=["distilbert"],
    translate=distilbert_keys,
    layer_prefix="transformer.layer.{}.",
    tensor_names={
        **BERT.tensor_names,
        "attn_q": "attention.q_lin",
        "attn_k": "attention.k_lin",
        "attn_v": "attention.v_lin",
        "attn_output": "attention.out_lin",
        "attn_output_norm": "sa_layer_norm",
        "ffn_up": "ffn.lin1",
        "ffn_down": "ffn.lin2",
        "layer_output_norm": "output_layer_norm",
    },
    ignored_tensors=BERT.ignored_tensors + "|vocab_",
)
GGUF = GGUFLayout(reorder=drop_unused_positions)
FAMILIES = [Family("bert", forward, [BERT, ROBERTA, DISTILBERT], GGUF)]
