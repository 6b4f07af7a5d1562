"""BERT, RoBERTa and DistilBERT: post-norm encoders with a table of positions."""

from dataclasses import replace
from typing import Any

from skainet.architectures import ConfigValue, HParams, Network, blocks, hf
from skainet.architectures.family import Family, GGUFLayout, Outputs
from skainet.architectures.hf import HFLayout
from skainet.architectures.pooling import has_classifier, is_reranker, read_pooling
from skainet.errors import UnsupportedModelError
from skainet.graph import Value
from skainet.tensors import PackedTensor

_ACTIVATION = "gelu"
_PROJECTIONS = ("attn_q", "attn_k", "attn_v", "attn_qkv", "attn_output", "ffn_up", "ffn_down")


def forward(net: Network, position_bias: PackedTensor | None = None) -> Outputs:
    net.weights.require(*(f"{name}.bias" for name in _PROJECTIONS))
    hp = HParams(net, _ACTIVATION)
    eps = net.config["attention.layer_norm_epsilon"].number()
    ffn_size = net.config["feed_forward_length"].count()
    attention = replace(hp.encoder_attention(), position_bias=position_bias)
    require_pooler(net)

    x = blocks.layer_norm(net, embeddings(net, hp), "token_embd_norm", eps)
    for i in range(hp.n_layers):
        blk = f"blk.{i}"
        x = net.add(x, blocks.self_attention(net, x, blk, attention))
        x = blocks.layer_norm(net, x, f"{blk}.attn_output_norm", eps)
        x = net.add(x, blocks.mlp(net, x, blk, ffn_size, hp.activation))
        x = blocks.layer_norm(net, x, f"{blk}.layer_output_norm", eps)
    return Outputs(x, pooling=read_pooling(net))


def embeddings(net: Network, hp: HParams) -> Value:
    """The sum of the embeddings of the token, its position and its type."""
    weights, width = net.weights, hp.width
    tokens = weights.matrix("token_embd.weight", hp.n_vocab, width)
    # RoBERTa's table starts with rows that no position uses. Its GGUFs leave them out.
    start = net.config["position_offset"].count(0) if net.hf_order else 0
    stop = start + hp.context
    positions = weights.tensor("position_embd.weight", stop, width).rows(start, stop)
    return with_token_types(net, net.add(net.embed(tokens), net.embed_positions(positions)))


def with_token_types(net: Network, x: Value) -> Value:
    """Add the embedding of each token's type. Only the second text of a pair has another than 0."""
    if not net.config["has_token_types"].flag(True):
        return x
    n_types = net.weights.n_rows("token_types.weight", x.width)
    types = net.weights.tensor("token_types.weight", n_types, x.width)
    if n_types > 1 and is_reranker(net):
        return net.add(x, net.embed(types, "token_type"))
    return net.affine(x, bias=types.rows(0, 1).reshaped(x.width))


def require_pooler(net: Network) -> None:
    """Require the layer between the first token and a reranker's classifier."""
    weights = net.weights
    if has_classifier(net) and "cls.output.weight" in weights and "cls.weight" not in weights:
        raise UnsupportedModelError(
            f"{net.config.origin} has a classifier but not the pooler before it (cls.weight), "
            "which llama.cpp's converter leaves out, so its scores would be wrong; load or "
            "convert the model's SafeTensors instead."
        )
    weights.require("cls.weight", "cls.bias", "cls.output.bias")


# How transformers and GGUF store them.


def encoder_keys(config: ConfigValue, activation: str = _ACTIVATION) -> dict[str, Any]:
    """GGUF's keys for an encoder like BERT."""
    config["position_embedding_type"].choice(["absolute"], "absolute")
    if config["is_decoder"].flag(False):
        config["is_decoder"].reject("false, as only encoders of this family are supported")
    keys = hf.model_keys(config, activation)
    return keys | {
        "attention.causal": False,
        "attention.layer_norm_epsilon": config["layer_norm_eps"].number(1e-12),
        **hf.pooling_keys(config, keys["context_length"]),
    }


def roberta_keys(config: ConfigValue) -> dict[str, Any]:
    """GGUF's keys for RoBERTa, whose positions count on from its padding id."""
    keys, offset = encoder_keys(config), config["pad_token_id"].count(0) + 1
    return keys | {"position_offset": offset, "context_length": keys["context_length"] - offset}


def distilbert_keys(config: ConfigValue) -> dict[str, Any]:
    """GGUF's keys for DistilBERT, which has no token types, and its own names for the sizes."""
    renamed = {
        "hidden_size": config["dim"],
        "intermediate_size": config["hidden_dim"],
        "num_attention_heads": config["n_heads"],
        "num_hidden_layers": config["n_layers"],
        "hidden_act": config["activation"],
    }
    keys = encoder_keys(replace(config, value=config.value | renamed))
    return keys | {"has_token_types": False, "classifier.activation": "relu"}


def drop_unused_positions(net: Network, name: str, tensor: PackedTensor) -> PackedTensor:
    """A `reorder`: GGUF leaves out the rows of RoBERTa's table that no position uses."""
    if name == "position_embd.weight":
        return tensor.rows(net.config["position_offset"].count(0), tensor.n_rows)
    return tensor


BERT = HFLayout(
    model_types=["bert"],
    defaults={"max_position_embeddings": 512},
    translate=encoder_keys,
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
        "cls": "pooler.dense",
        "cls.output": "classifier",
    },
    optional_tensors=lambda config: set(),
    ignored_tensors=r"(pooler|cls|lm_head)\.|embeddings\.(position|token_type)_ids$",
)
ROBERTA = replace(
    BERT,
    model_types=["roberta", "xlm-roberta", "camembert"],
    defaults={**BERT.defaults, "pad_token_id": 1},
    translate=roberta_keys,
    tensor_names={
        **BERT.tensor_names,
        "cls": "classifier.dense",
        "cls.output": "classifier.out_proj",
    },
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
        "cls": "pre_classifier",
    },
    ignored_tensors=BERT.ignored_tensors + "|vocab_",
)
GGUF = GGUFLayout(reorder=drop_unused_positions)
FAMILIES = [Family("bert", forward, [BERT, ROBERTA, DISTILBERT], GGUF)]
