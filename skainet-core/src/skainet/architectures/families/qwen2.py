"""Qwen2 and 2.5: a Llama with biases on its queries, keys and values."""

from typing import Any

from skainet.architectures import ConfigValue, Family, GGUFLayout, HFLayout, Network, Outputs, hf
from skainet.architectures.families import llama


def forward(net: Network) -> Outputs:
    net.weights.require("attn_q.bias", "attn_k.bias", "attn_v.bias", "attn_qkv.bias")
    return llama.forward(net)


# How transformers and GGUF store it.


def translate(config: ConfigValue, first_sliding: int | None = None) -> dict[str, Any]:
    """GGUF's keys, with any window from the layer `first_sliding` or `max_window_layers` on."""
    keys = hf.decoder_keys(config)
    if not config["use_sliding_window"].flag(False):
        return keys
    if first_sliding is None:
        stated = config["max_window_layers"]
        first_sliding = stated.count(0) if stated.given else 28
    return keys | hf.window_keys(config, [i >= first_sliding for i in range(keys["block_count"])])


HF = HFLayout(
    model_types=["qwen2"],
    defaults={"max_position_embeddings": 32768, "sliding_window": 4096},
    translate=translate,
    optional_tensors=hf.untied_head,
)
# Qwen's configs state a window that is switched off, so it counts only with a list of layers.
GGUF = GGUFLayout(defaults={"attention.sliding_window_pattern": 1})
FAMILIES = [Family("qwen2", forward, [HF], GGUF)]
