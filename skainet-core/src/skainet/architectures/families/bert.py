"""BERT, RoBERTa and DistilBERT: encoders whose hidden states are pooled into one embedding."""

from dataclasses import replace
from typing import Any, ClassVar, Literal

from skainet.architectures.description import Pooling
from skainet.architectures.family import Family
from skainet.architectures.settings import Setting
from skainet.architectures.weights import Weights
from skainet.errors import UnsupportedModelError
from skainet.graph import Graph, KVCache, Value, ops
from skainet.tensors import PackedTensor

_POOLING_TYPES: dict[int, Literal["mean", "cls", "last"]] = {1: "mean", 2: "cls", 3: "last"}
_HF_POOLING_MODES = {"mean_tokens": 1, "mean": 1, "cls_token": 2, "cls": 2, "lasttoken": 3}


class Bert(Family):
    name = "bert"
    model_types: ClassVar[tuple[str, ...]] = ("bert",)
    hf_defaults = Family.hf_defaults | {"max_position_embeddings": 512}
    hf_layer = "encoder.layer.{}."
    hf_names: ClassVar[dict[str, str]] = {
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
    }
    hf_harmless = r"(pooler|cls|lm_head)\.|embeddings\.(position|token_type)_ids$"
    default_activation = "gelu"

    def __init__(self, settings: Setting, weights: Weights, *, hf_order: bool) -> None:
        super().__init__(settings, weights, hf_order=hf_order)
        self.eps = settings["attention.layer_norm_epsilon"].number()
        longest = self.trained_context
        self.default_context = min(settings["default_context_length"].count(longest), longest)
        kind = settings["pooling_type"].count(0) or 1
        if kind not in _POOLING_TYPES:
            raise UnsupportedModelError(
                f"{settings.origin} has the pooling type {kind}, as a reranker does; only models "
                "that give embeddings are supported."
            )
        self.pooling = Pooling(_POOLING_TYPES[kind], settings["pooling_normalize"].flag(True))

    def graph(self, *, long: bool) -> Graph:
        cache = KVCache("encoder", self.n_heads, self.head_dim)
        attention = ops.Attention(cache, self.n_heads, self.head_dim**-0.5, causal=False)
        x = self.norm(self.embed(), "token_embd_norm")
        for i in range(self.n_layers):
            x = self.layer(x, i, attention)
        return self.g.finish_all_rows(hidden=x)

    def embed(self) -> Value:
        g, weights, width = self.g, self.weights, self.width
        tokens = weights.matrix("token_embd.weight", self.n_vocab, width)
        x = g.add(g.embed(tokens), g.embed_positions(self.positions()))
        if not self.settings["has_token_types"].flag(True):
            return x
        n_types = weights.n_rows("token_types.weight", width)
        types = weights.tensor("token_types.weight", n_types, width)
        return g.affine(x, bias=types.rows(0, 1).reshaped(width))  # a lone text has type 0

    def positions(self) -> PackedTensor:
        """RoBERTa's table starts with rows that no position uses; its GGUFs leave them out."""
        start = self.settings["position_offset"].count(0) if self.hf_order else 0
        stop = start + self.trained_context
        return self.weights.tensor("position_embd.weight", stop, self.width).rows(start, stop)

    def layer(self, x: Value, i: int, attention: ops.Attention) -> Value:
        g, size = self.g, self.n_heads * self.head_dim
        mixed = g.attention(attention, *self.qkv(x, i, size, size))
        x = g.add(x, self.linear(mixed, f"blk.{i}.attn_output", self.width))
        x = self.norm(x, f"blk.{i}.attn_output_norm")
        up = self.linear(x, f"blk.{i}.ffn_up", self.settings["feed_forward_length"].count())
        x = g.add(
            x, self.linear(g.activation(up, self.activation), f"blk.{i}.ffn_down", self.width)
        )
        return self.norm(x, f"blk.{i}.layer_output_norm")

    def norm(self, x: Value, name: str) -> Value:
        weight = self.weights.tensor(f"{name}.weight", self.width)
        return self.g.layer_norm(
            x, weight, self.weights.tensor(f"{name}.bias", self.width), self.eps
        )

    def has_bias(self, role: str) -> bool:
        return True

    @classmethod
    def translate(cls, config: Setting) -> dict[str, Any]:
        config["position_embedding_type"].choice(["absolute"], "absolute")
        if config["is_decoder"].flag(False):
            config["is_decoder"].reject("false, as only encoders of this family are supported")
        keys = super().translate(config)
        length = config["sentence_bert_config.json"]["max_seq_length"]
        return keys | {
            "attention.causal": False,
            "attention.layer_norm_epsilon": config["layer_norm_eps"].number(1e-12),
            "default_context_length": length.count(keys["context_length"]),
            "pooling_type": _pooling_type(config["1_Pooling/config.json"]),
            "pooling_normalize": "Normalize" in _modules(config["modules.json"]),
        }

    def in_gguf_order(self, name: str, tensor: PackedTensor) -> PackedTensor:
        if name == "position_embd.weight":
            return tensor.rows(tensor.n_rows - self.trained_context, tensor.n_rows)
        return tensor


class Roberta(Bert):
    """A BERT whose positions count on from its padding id."""

    model_types = ("roberta", "xlm-roberta")
    hf_defaults = Bert.hf_defaults | {"pad_token_id": 1}

    @classmethod
    def translate(cls, config: Setting) -> dict[str, Any]:
        keys, offset = super().translate(config), config["pad_token_id"].count(0) + 1
        return keys | {"position_offset": offset, "context_length": keys["context_length"] - offset}


class DistilBert(Bert):
    """A BERT without token types, under other names."""

    model_types = ("distilbert",)
    hf_layer = "transformer.layer.{}."
    hf_names = Bert.hf_names | {
        "attn_q": "attention.q_lin",
        "attn_k": "attention.k_lin",
        "attn_v": "attention.v_lin",
        "attn_output": "attention.out_lin",
        "attn_output_norm": "sa_layer_norm",
        "ffn_up": "ffn.lin1",
        "ffn_down": "ffn.lin2",
        "layer_output_norm": "output_layer_norm",
    }
    hf_harmless = Bert.hf_harmless + "|vocab_"

    @classmethod
    def translate(cls, config: Setting) -> dict[str, Any]:
        renamed = {
            "hidden_size": config["dim"],
            "intermediate_size": config["hidden_dim"],
            "num_attention_heads": config["n_heads"],
            "num_hidden_layers": config["n_layers"],
            "hidden_act": config["activation"],
        }
        keys = super().translate(replace(config, value=config.value | renamed))
        return keys | {"has_token_types": False}


def _modules(listed: Setting) -> list[str]:
    """The stages of a sentence-transformers model, by the names of their classes."""
    stages = [entry["type"] for entry in listed.items()] if listed.given else []
    names = [Setting(str(s.value).rpartition(".")[2], s.origin, s.key) for s in stages]
    return [name.choice(("Transformer", "Pooling", "Normalize")) for name in names]


def _pooling_type(pooling: Setting) -> int:
    """sentence-transformers names its mode or has a flag for each; the default is the mean."""
    mode = pooling["pooling_mode"]
    if pooling.given and not mode.given:
        keys = [key for key in pooling.value if key.startswith("pooling_mode_")]
        chosen = [key.removeprefix("pooling_mode_") for key in keys if pooling[key].flag(False)]
        mode = Setting(" and ".join(chosen) or None, mode.origin, mode.key)
    return _HF_POOLING_MODES[mode.choice(_HF_POOLING_MODES, "mean")]
