"""SmolLM3: a Llama in which some layers, usually every fourth, have no RoPE."""

from typing import Any

from skainet.architectures import ConfigValue, Family, HFLayout, HParams, Network, Outputs, hf
from skainet.architectures.families import llama
from skainet.architectures.hparams import all_but_every, layer_flags


def forward(net: Network) -> Outputs:
    has_rope = layer_flags(net.config["attention.rope_pattern"], HParams(net).n_layers, 4)
    return llama.forward(net, has_rope)


# How transformers and GGUF store it.


def translate(config: ConfigValue) -> dict[str, Any]:
    keys = hf.decoder_keys(config)
    has_rope = all_but_every(config["no_rope_layer_interval"].count(4), keys["block_count"])
    if config["no_rope_layers"].given:  # despite its name, 1 marks a layer with RoPE
        has_rope = [entry.flag() for entry in config["no_rope_layers"].items(len(has_rope))]
    use_window = config["use_sliding_window"].flag(False)
    keys |= hf.window_keys(config, [use_window and not rope for rope in has_rope])
    return keys | {"attention.rope_pattern": has_rope}


HF = HFLayout(
    model_types=["smollm3"],
    defaults={
        "max_position_embeddings": 32768,
        "num_key_value_heads": 4,
        "rope_theta": 2e6,
        "tie_word_embeddings": True,
    },
    translate=translate,
)
FAMILIES = [Family("smollm3", forward, [HF], llama.GGUF)]
