"""Ministral 3 and Mistral Small: Llamas, of which the first scales its queries by position."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from skainet.architectures import ConfigValue, DecoderHParams, Network, hf
from skainet.architectures.families import llama
from skainet.architectures.family import Family, Outputs
from skainet.architectures.hf import HFLayout
from skainet.architectures.rope import ORIGINAL_CONTEXT
from skainet.graph import ops

_OLLAMA_KEYS = {
    "rope.scaling_beta": "attention.temperature_scale",
    "rope.scaling.beta_fast": "rope.scaling.yarn_beta_fast",
    "rope.scaling.beta_slow": "rope.scaling.yarn_beta_slow",
    "rope.scaling.mscale_all_dim": "rope.scaling.yarn_log_multiplier",
}
_ROPE = {
    "rope_type": "yarn",
    "rope_theta": 1e6,
    "factor": 16.0,
    "original_max_position_embeddings": 16384,
    "mscale": 1.0,
    "mscale_all_dim": 1.0,
    "llama_4_scaling_beta": 0.1,
}


class MinistralHParams(DecoderHParams):
    def attention(self, i: int, **options: Any) -> ops.Attention:
        """The attention op, whose scale grows at each multiple of the original context."""
        growth = self._config["attention.temperature_scale"].number(0)
        period = self._config[ORIGINAL_CONTEXT].count() if growth else 1
        return replace(super().attention(i, **options), growth=growth, growth_period=period)


def forward(net: Network) -> Outputs:
    return llama.forward(net, hp=MinistralHParams(net))


# How transformers and GGUF store them.


def translate(config: ConfigValue) -> dict[str, Any]:
    rope = hf.rope_parameters(config)
    return llama.mistral_keys(config) | {
        "attention.temperature_scale": rope["llama_4_scaling_beta"].number(0),
        ORIGINAL_CONTEXT: rope["original_max_position_embeddings"].count(),
    }


def from_ollama(stated: Mapping[str, Any]) -> dict[str, Any]:
    return {ours: stated[theirs] for theirs, ours in _OLLAMA_KEYS.items() if theirs in stated}


HF = HFLayout(
    model_types=["ministral3"],
    defaults={
        "head_dim": 128,
        "max_position_embeddings": 262144,
        "num_key_value_heads": 8,
        "rms_norm_eps": 1e-5,
        "rope_parameters": _ROPE,
    },
    translate=translate,
)
FAMILIES = [Family("mistral3", forward, [HF], replace(llama.GGUF, implied_keys=from_ollama))]
