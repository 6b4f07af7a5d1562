"""Qwen2 and 2.5, Qwen3, and Qwen3's mixture of experts."""

from typing import Any

from skainet.architectures import experts
from skainet.architectures.decoder import Decoder
from skainet.architectures.settings import Setting
from skainet.architectures.weights import Weights
from skainet.graph import Value


class Qwen(Decoder):
    """What they share: a window that the config can switch on, from some layer on."""

    hf_defaults = Decoder.hf_defaults | {"max_position_embeddings": 32768, "sliding_window": 4096}

    @classmethod
    def translate(cls, config: Setting) -> dict[str, Any]:
        keys = super().translate(config)
        if not config["use_sliding_window"].flag(False):
            return keys
        first = cls.first_windowed_layer(config)
        return keys | cls.translate_window(config, [i >= first for i in range(keys["block_count"])])

    @classmethod
    def first_windowed_layer(cls, config: Setting) -> int:
        stated = config["max_window_layers"]
        return stated.count(0) if stated.given else 28


class Qwen2(Qwen):
    name = "qwen2"
    model_types = ("qwen2",)

    def has_bias(self, role: str) -> bool:
        return role in ("attn_q", "attn_k", "attn_v", "attn_qkv")


class Qwen3(Qwen):
    name = "qwen3"
    model_types = ("qwen3",)
    hf_defaults = Qwen.hf_defaults | {"head_dim": 128}
    qk_norms = True


class Qwen3Moe(Qwen):
    name = "qwen3moe"
    model_types = ("qwen3_moe",)
    hf_names = Qwen.hf_names | experts.HF_NAMES
    qk_norms = True

    def __init__(self, settings: Setting, weights: Weights, *, hf_order: bool) -> None:
        super().__init__(settings, weights, hf_order=hf_order)
        self.is_routed = [
            entry.flag(True) for entry in settings["expert_pattern"].per_layer(self.n_layers)
        ]

    def feed_forward(self, x: Value, i: int) -> Value:
        return experts.routed(self, x, i) if self.is_routed[i] else super().feed_forward(x, i)

    @classmethod
    def translate(cls, config: Setting) -> dict[str, Any]:
        keys = super().translate(config) | experts.translate(config)
        step, listed = config["decoder_sparse_step"].count(1), config["mlp_only_layers"]
        dense = {entry.count(0) for entry in listed.items()} if listed.given else set()
        layers = range(keys["block_count"])
        return keys | {
            "expert_pattern": [i not in dense and (i + 1) % step == 0 for i in layers],
            "expert_weights_norm": config["norm_topk_prob"].flag(False),
        }

    @classmethod
    def first_windowed_layer(cls, config: Setting) -> int:
        return 0

    def gguf_obstacle(self) -> str | None:
        return None if all(self.is_routed) else "layers without experts in a qwen3moe model"
