"""Gemma 2 and 3: norms on both sides of each block, windows in most layers, and soft caps."""

from typing import Any, ClassVar

from skainet.architectures import rope
from skainet.architectures.decoder import Decoder, all_but_every
from skainet.architectures.settings import Setting
from skainet.architectures.weights import Weights
from skainet.graph import Value, ops
from skainet.tensors import PackedTensor

_OLLAMA_KEYS = {
    "rope.global.freq_base": "rope.freq_base",
    "rope.local.freq_base": "rope.freq_base_swa",
}


class Gemma(Decoder):
    """What every Gemma shares."""

    hf_defaults = Decoder.hf_defaults | {
        "head_dim": 256,
        "hidden_size": 2304,
        "intermediate_size": 9216,
        "max_position_embeddings": 131072,
        "num_attention_heads": 8,
        "num_hidden_layers": 26,
        "num_key_value_heads": 4,
        "query_pre_attn_scalar": 256,
        "sliding_window": 4096,
        "tie_word_embeddings": True,
        "hidden_activation": "gelu_pytorch_tanh",
    }
    hf_names = Decoder.hf_names | {
        "post_attention_norm": "post_attention_layernorm",
        "ffn_norm": "pre_feedforward_layernorm",
        "post_ffw_norm": "post_feedforward_layernorm",
    }
    default_activation = "gelu_pytorch_tanh"
    norms_add_one = True
    layers_of_27b: ClassVar[int]

    def default_scale(self) -> float:
        """Published GGUFs omit the scale; the 27B models' differs, and their depth tells them."""
        is_27b = self.n_layers == self.layers_of_27b
        return float((self.width / self.n_heads if is_27b else self.head_dim) ** -0.5)

    def embed(self, table: PackedTensor) -> Value:
        return self.g.affine(self.g.embed(table), self.width**0.5)

    def layer(self, x: Value, i: int) -> Value:
        mixed = self.attention(self.norm(x, f"blk.{i}.attn_norm"), i)
        x = self.g.add(x, self.norm(mixed, f"blk.{i}.post_attention_norm"))
        return self.g.add(x, self.norm(self.feed_forward(x, i), f"blk.{i}.post_ffw_norm"))

    def feed_forward(self, x: Value, i: int) -> Value:
        return super().feed_forward(self.norm(x, f"blk.{i}.ffn_norm"), i)

    def head(self, x: Value, table: PackedTensor) -> Value:
        if cap := self.settings["final_logit_softcapping"].number(0):
            logits = super().head(self.g.affine(x, 1 / cap), table)
            return self.g.affine(self.g.activation(logits, "tanh"), cap)
        return super().head(x, table)

    @classmethod
    def translate(cls, config: Setting) -> dict[str, Any]:
        keys = super().translate(config)
        period = config["sliding_window_pattern"].count(cls.window_period)
        return keys | {
            "attention.causal": config["use_bidirectional_attention"].value not in (True, "all"),
            "attention.scale": config["query_pre_attn_scalar"].number() ** -0.5,
            "final_logit_softcapping": config["final_logit_softcapping"].number(0),
            **cls.translate_window(config, all_but_every(period, keys["block_count"])),
        }


class Gemma2(Gemma):
    name = "gemma2"
    model_types = ("gemma2",)
    hf_defaults = Gemma.hf_defaults | {
        "attn_logit_softcapping": 50.0,
        "final_logit_softcapping": 30.0,
        "max_position_embeddings": 8192,
        "vocab_size": 256000,
    }
    gguf_defaults = Gemma.gguf_defaults | {
        "attention.sliding_window": 4096,
        "attn_logit_softcapping": 50.0,
        "final_logit_softcapping": 30.0,
    }
    window_period = 2
    layers_of_27b = 46

    @classmethod
    def translate(cls, config: Setting) -> dict[str, Any]:
        cap = config["attn_logit_softcapping"].number(0)
        return super().translate(config) | {"attn_logit_softcapping": cap}

    def gguf_obstacle(self) -> str | None:
        is_capped = self.softcap and self.settings["final_logit_softcapping"].number(0)
        return None if is_capped else "a Gemma 2 without soft caps"


class Gemma3(Gemma):
    """Adds norms on queries and keys, and gives the layers with a window a RoPE of their own."""

    name = "gemma3"
    model_types = ("gemma3_text", "gemma3")
    hf_defaults = Gemma.hf_defaults | {"rope_theta": 1e6, "vocab_size": 262208}
    gguf_defaults = Gemma.gguf_defaults | {"rope.freq_base": 1e6}
    qk_norms = True
    window_period = 6
    layers_of_27b = 62

    def __init__(self, settings: Setting, weights: Weights, *, hf_order: bool) -> None:
        super().__init__(settings, weights, hf_order=hf_order)
        head_dim = rope.even_size(settings["attention.key_length_swa"], self.head_dim)
        base = settings["rope.freq_base_swa"].number(10000.0)
        self.local_rope = rope.plain_rope(base, head_dim, self.pairing)

    def rope_of(self, i: int) -> ops.Rope:
        return self.local_rope if self.is_local[i] else self.global_rope

    @classmethod
    def from_gguf(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Ollama's files have other keys for RoPE, and leave out some settings."""
        implied = {key: values[own] for own, key in _OLLAMA_KEYS.items() if own in values}
        has_vision = cls is Gemma3 and "mm.tokens_per_image" in values
        if implied or has_vision:
            implied["attention.layer_norm_rms_epsilon"] = 1e-6
        if has_vision:  # the 4B, 12B and 27B models, all of which are scaled alike
            implied |= {"rope.scaling.type": "linear", "rope.scaling.factor": 8.0}
        return super().from_gguf(implied | values)

    @classmethod
    def translate_rope(cls, config: Setting, head_dim: int) -> dict[str, Any]:
        local = config["rope_parameters"]["sliding_attention"]
        local["rope_type"].choice(["default"], "default")
        base = local["rope_theta"].otherwise(config["rope_local_base_freq"]).number(10000.0)
        full = config["rope_parameters"]["full_attention"].otherwise(config["rope_scaling"])
        return rope.translate_rope(config, full, head_dim) | {"rope.freq_base_swa": base}
