"""LFM2: most layers have a gated short convolution in place of attention."""

from typing import Any

from skainet.architectures.decoder import Decoder, layers_of_type
from skainet.architectures.settings import Setting
from skainet.graph import Value


class Lfm2(Decoder):
    name = "lfm2"
    model_types = ("lfm2",)
    hf_defaults = Decoder.hf_defaults | {
        "block_ffn_dim_multiplier": 1.0,
        "max_position_embeddings": 128000,
        "norm_eps": 1e-5,
        "num_key_value_heads": 8,
        "rope_theta": 1e6,
        "tie_word_embeddings": True,
    }
    hf_names = Decoder.hf_names | {
        "token_embd_norm": "embedding_norm",
        "attn_norm": "operator_norm",
        "attn_q_norm": "self_attn.q_layernorm",
        "attn_k_norm": "self_attn.k_layernorm",
        "attn_output": "self_attn.out_proj",
        "shortconv.in_proj": "conv.in_proj",
        "shortconv.conv": "conv.conv",
        "shortconv.out_proj": "conv.out_proj",
        "ffn_norm": "ffn_norm",
        "ffn_gate": "feed_forward.w1",
        "ffn_up": "feed_forward.w3",
        "ffn_down": "feed_forward.w2",
    }
    qk_norms = True
    output_norm = "token_embd_norm"

    def attention(self, x: Value, i: int) -> Value:
        return super().attention(x, i) if self.n_kv_heads[i].count(0) else self.convolution(x, i)

    def convolution(self, x: Value, i: int) -> Value:
        g, width, name = self.g, self.width, f"blk.{i}.shortconv"
        gate_in, gate_out, x = self.fused_linears(x, f"{name}.in_proj", width, width, width)
        x = self.short_conv(
            g.multiply(gate_in, x), f"{name}.conv", self.settings["shortconv.l_cache"]
        )
        return self.linear(g.multiply(gate_out, x), f"{name}.out_proj", width)

    @classmethod
    def translate(cls, config: Setting) -> dict[str, Any]:
        keys = super().translate(config)
        layers, listed = range(keys["block_count"]), config["full_attn_idxs"]
        attending = {entry.count(0) for entry in listed.items()} if listed.given else set(layers)
        is_conv = layers_of_type(config, "conv", [i not in attending for i in layers])
        n_kv_heads = keys["attention.head_count_kv"]
        return keys | {
            "attention.head_count_kv": [0 if conv else n_kv_heads for conv in is_conv],
            "shortconv.l_cache": config["conv_L_cache"].count(3),
        }

    @classmethod
    def translate_ffn(cls, config: Setting) -> dict[str, Any]:
        size = config["block_ff_dim"].otherwise(config["intermediate_size"]).count()
        if config["block_auto_adjust_ff_dim"].flag(True):
            size = 2 * size // 3
            if multiplier := config["block_ffn_dim_multiplier"].number(0):
                step = config["block_multiple_of"].count(256)
                size = -(-int(multiplier * size) // step) * step
        return {"feed_forward_length": size}

    @classmethod
    def optional_tensors(cls, config: Setting) -> set[str]:
        tied = config["tie_embedding"].otherwise(config["tie_word_embeddings"]).flag()
        parts = ("in_proj", "conv", "out_proj") if config["conv_bias"].flag(False) else ()
        return {f"shortconv.{part}.bias" for part in parts} | (set() if tied else {"output.weight"})

    def gguf_obstacle(self) -> str | None:
        return "the biases of LFM2's convolutions" if self.has_bias("shortconv.conv") else None
