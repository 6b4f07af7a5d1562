"""Llama, and the families that differ from it by a detail: Mistral, Mixtral and SmolLM3."""

from typing import Any, ClassVar

from skainet.architectures import experts
from skainet.architectures.decoder import Decoder, all_but_every
from skainet.architectures.settings import Setting
from skainet.architectures.weights import Weights
from skainet.errors import UnsupportedModelError
from skainet.graph import Value, ops


class Llama(Decoder):
    name = "llama"
    model_types: ClassVar[tuple[str, ...]] = ("llama",)
    hf_defaults = Decoder.hf_defaults | {"max_position_embeddings": 2048}
    gguf_pairing = "neighbours"

    def feed_forward(self, x: Value, i: int) -> Value:
        has_experts = self.settings["expert_count"].count(0)
        return experts.routed(self, x, i) if has_experts else super().feed_forward(x, i)


class Mistral(Llama):
    """A Llama whose layers may all have a window."""

    model_types: ClassVar[tuple[str, ...]] = ("mistral", "ministral")
    hf_defaults = Decoder.hf_defaults | {
        "max_position_embeddings": 131072,
        "num_key_value_heads": 8,
        "sliding_window": 4096,
    }

    @classmethod
    def translate(cls, config: Setting) -> dict[str, Any]:
        keys = super().translate(config)
        return keys | cls.translate_window(config, [True] * keys["block_count"])


class MistralSmall(Llama):
    """Mistral Small 3.1 and 3.2 in a GGUF. Ministral 3 has the same name, but is no Llama."""

    name = "mistral3"

    def __init__(self, settings: Setting, weights: Weights, *, hf_order: bool) -> None:
        super().__init__(settings, weights, hf_order=hf_order)
        scale = settings["attention.temperature_scale"].otherwise(settings["rope.scaling_beta"])
        if scale.number(0):
            raise UnsupportedModelError(
                f"{settings.origin} scales its queries by their position, as Ministral 3 does, "
                "which is not supported."
            )


class Mixtral(Mistral):
    """A Mistral with routed experts. Its GGUFs, too, call themselves "llama"."""

    model_types = ("mixtral",)
    hf_defaults = Mistral.hf_defaults | {
        "rms_norm_eps": 1e-5,
        "rope_theta": 1e6,
        "sliding_window": None,
    }
    hf_names = Mistral.hf_names | {
        "ffn_gate_inp": "block_sparse_moe.gate",
        "ffn_gate_exp": "block_sparse_moe.experts.{}.w1",
        "ffn_down_exp": "block_sparse_moe.experts.{}.w2",
        "ffn_up_exp": "block_sparse_moe.experts.{}.w3",
    }

    @classmethod
    def translate(cls, config: Setting) -> dict[str, Any]:
        return super().translate(config) | experts.translate(config)


class SmolLM3(Llama):
    """A Llama in which some layers, usually every fourth, have no RoPE."""

    name = "smollm3"
    model_types = ("smollm3",)
    hf_defaults = Decoder.hf_defaults | {
        "max_position_embeddings": 32768,
        "num_key_value_heads": 4,
        "rope_theta": 2e6,
        "tie_word_embeddings": True,
    }

    def __init__(self, settings: Setting, weights: Weights, *, hf_order: bool) -> None:
        super().__init__(settings, weights, hf_order=hf_order)
        self.has_rope = self.layer_pattern("attention.rope_pattern", 4)

    def rope_of(self, i: int) -> ops.Rope | None:
        return self.global_rope if self.has_rope[i] else None

    @classmethod
    def translate(cls, config: Setting) -> dict[str, Any]:
        keys = super().translate(config)
        has_rope = all_but_every(config["no_rope_layer_interval"].count(4), keys["block_count"])
        if config["no_rope_layers"].given:  # despite its name, 1 marks a layer with RoPE
            has_rope = [entry.flag() for entry in config["no_rope_layers"].items(len(has_rope))]
        windowed = config["use_sliding_window"].flag(False)
        keys |= cls.translate_window(config, [windowed and not turns for turns in has_rope])
        return keys | {"attention.rope_pattern": has_rope}
