"""Phi-3, 3.5 and 4: fused projections, and a RoPE that may turn only part of a head."""

from dataclasses import replace
from typing import Any

from skainet.architectures import rope
from skainet.architectures.decoder import Decoder
from skainet.architectures.settings import Setting
from skainet.graph import Value


class Phi3(Decoder):
    name = "phi3"
    model_types = ("phi3",)
    hf_defaults = Decoder.hf_defaults | {"max_position_embeddings": 4096, "rms_norm_eps": 1e-5}
    hf_names = Decoder.hf_names | {"attn_qkv": "self_attn.qkv_proj", "ffn_up": "mlp.gate_up_proj"}

    def qkv(self, x: Value, i: int, q_size: int, kv_size: int) -> list[Value]:
        return self.fused_linears(x, f"blk.{i}.attn_qkv", q_size, kv_size, kv_size)

    def feed_forward(self, x: Value, i: int) -> Value:
        size = self.ffn_sizes[i].count()
        gate, up = self.fused_linears(x, f"blk.{i}.ffn_up", size, size)
        return self.linear(self.gated(gate, up), f"blk.{i}.ffn_down", self.width)

    @classmethod
    def translate(cls, config: Setting) -> dict[str, Any]:
        keys = super().translate(config)
        return keys | cls.translate_window(config, [True] * keys["block_count"])

    @classmethod
    def translate_rope(cls, config: Setting, head_dim: int) -> dict[str, Any]:
        parameters = rope.hf_parameters(config)
        if parameters["rope_type"].otherwise(parameters["type"]).value in ("su", "yarn"):
            # The first releases called LongRoPE by these names.
            parameters = replace(parameters, value={**parameters.value, "rope_type": "longrope"})
        return rope.translate_rope(config, parameters, rope.partly_turned(config, head_dim))
