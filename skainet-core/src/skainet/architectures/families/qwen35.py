"""Qwen3.5 and its mixture of experts: layers of the gated delta rule and of gated attention."""

from typing import Any

import numpy as np

from skainet.architectures import experts, rope
from skainet.architectures.decoder import Decoder, all_but_every, layers_of_type
from skainet.architectures.family import require_multiple
from skainet.architectures.settings import MAX_HEAD_DIM, Setting
from skainet.architectures.weights import Weights, split_name
from skainet.graph import StateCache, Value, ops
from skainet.tensors import Floats, PackedTensor

_LENGTH_EPS = 1e-6  # under the root when the delta rule's queries and keys get unit length


class Qwen35(Decoder):
    name = "qwen35"
    model_types = ("qwen3_5_text", "qwen3_5")
    hf_defaults = Decoder.hf_defaults | {
        "head_dim": 256,
        "max_position_embeddings": 32768,
        "partial_rotary_factor": 0.25,
    }
    hf_names = Decoder.hf_names | {
        "post_attention_norm": "post_attention_layernorm",
        "attn_qkv": "linear_attn.in_proj_qkv",
        "attn_gate": "linear_attn.in_proj_z",
        "ssm_alpha": "linear_attn.in_proj_a",
        "ssm_beta": "linear_attn.in_proj_b",
        "ssm_conv1d": "linear_attn.conv1d",
        "ssm_a": "linear_attn.A_log",
        "ssm_dt.bias": "linear_attn.dt_bias",
        "ssm_norm": "linear_attn.norm",
        "ssm_out": "linear_attn.out_proj",
    }
    qk_norms = True
    norms_add_one = True

    def __init__(self, settings: Setting, weights: Weights, *, hf_order: bool) -> None:
        super().__init__(settings, weights, hf_order=hf_order)
        period = settings["full_attention_interval"].count(4)
        self.is_recurrent = self.layer_pattern("attention.recurrent_layers", period)
        self.key_heads = settings["ssm.group_count"].count()
        self.value_heads = settings["ssm.time_step_rank"].count()
        self.key_dim = settings["ssm.state_size"].count(most=MAX_HEAD_DIM)
        values, origin = settings["ssm.inner_size"].count(), settings.origin
        require_multiple(origin, self.value_heads, "value heads", self.key_heads, "key heads")
        require_multiple(origin, values, "values in the delta rule", self.value_heads, "heads")
        self.value_dim = values // self.value_heads

    def layer(self, x: Value, i: int) -> Value:
        mixer = self.delta_net if self.is_recurrent[i] else self.attention
        x = self.g.add(x, mixer(self.norm(x, f"blk.{i}.attn_norm"), i))
        return self.g.add(x, self.feed_forward(self.norm(x, f"blk.{i}.post_attention_norm"), i))

    def attention(self, x: Value, i: int) -> Value:
        """Each head of the Q matrix holds a query and then a gate for the head's output."""
        g, size, cache = self.g, self.head_dim, self.kv_cache(i)
        both, k, v = self.qkv(x, i, 2 * self.n_heads * size, cache.n_kv_heads * size)
        q, gate = g.slice(both, 0, size, 2 * size), g.slice(both, size, size, 2 * size)
        mixed = self.attend(cache, self.positioned(q, i, "q"), self.positioned(k, i, "k"), v)
        gated = g.multiply(g.activation(gate, "sigmoid"), mixed)
        return self.linear(gated, f"blk.{i}.attn_output", self.width)

    def delta_net(self, x: Value, i: int) -> Value:
        g, heads, blk = self.g, self.value_heads, f"blk.{i}"
        keys, values = self.key_heads * self.key_dim, heads * self.value_dim
        qkv, gate = self.linears(
            x, i, "attn_qkv_gate", attn_qkv=2 * keys + values, attn_gate=values
        )
        beta, step = self.linears(x, i, "ssm_beta_alpha", ssm_beta=heads, ssm_alpha=heads)
        beta = g.activation(beta, "sigmoid")
        step = g.affine(step, bias=self.weights.tensor(f"{blk}.ssm_dt.bias", heads))
        rate = self.weights.tensor(f"{blk}.ssm_a", heads)
        log_decay = g.affine(g.activation(step, "softplus"), weight=rate)

        qkv = self.short_conv(qkv, f"{blk}.ssm_conv1d", self.settings["ssm.conv_kernel"])
        qkv = g.activation(qkv, self.activation)
        q = self.with_length(g.slice(qkv, 0, keys), self.key_dim**-0.5)
        k = self.with_length(g.slice(qkv, keys, keys), 1.0)
        state = StateCache(blk, (heads, self.key_dim, self.value_dim))
        is_tiled = self.settings["ssm.v_head_reordered"].flag(not self.hf_order)
        rule = ops.DeltaRule(state, "tiled" if is_tiled else "grouped")
        y = g.delta_rule(rule, q, k, g.slice(qkv, 2 * keys, values), log_decay, beta)

        y = self.norm(y, f"{blk}.ssm_norm", self.value_dim)
        return self.linear(g.multiply(g.activation(gate, "silu"), y), f"{blk}.ssm_out", self.width)

    def with_length(self, x: Value, length: float) -> Value:
        """Each key head scaled to a Euclidean length: an RMS norm with a constant weight."""
        size = self.key_dim
        weight = PackedTensor.from_array(np.full(size, length / size**0.5), "length")
        return self.g.rms_norm(x, weight, _LENGTH_EPS / size)

    @classmethod
    def translate(cls, config: Setting) -> dict[str, Any]:
        keys = super().translate(config)
        usual = all_but_every(config["full_attention_interval"].count(4), keys["block_count"])
        value_heads = config["linear_num_value_heads"].count(32)
        return keys | {
            "attention.recurrent_layers": layers_of_type(config, "linear_attention", usual),
            "full_attention_interval": config["full_attention_interval"].count(4),
            "ssm.conv_kernel": config["linear_conv_kernel_dim"].count(4),
            "ssm.group_count": config["linear_num_key_heads"].count(16),
            "ssm.state_size": config["linear_key_head_dim"].count(128),
            "ssm.time_step_rank": value_heads,
            "ssm.inner_size": value_heads * config["linear_value_head_dim"].count(128),
        }

    @classmethod
    def translate_rope(cls, config: Setting, head_dim: int) -> dict[str, Any]:
        """The sections divide the pairs among an image's axes; for text all axes are equal."""
        parameters = rope.hf_parameters(config)
        stated = parameters["mrope_section"]
        sections = [part.count(0) for part in stated.items(3)] if stated.given else [11, 11, 10]
        keys = rope.translate_rope(config, parameters, rope.partly_turned(config, head_dim))
        return keys | {"rope.dimension_sections": [*sections, 0]}

    @classmethod
    def from_hf(cls, name: str, tensor: PackedTensor) -> PackedTensor:
        if name.endswith("ssm_a"):
            return tensor.adapted("-exp", lambda log_rate: -np.exp(log_rate))
        return tensor if name.endswith("ssm_norm.weight") else super().from_hf(name, tensor)

    def in_gguf_order(self, name: str, tensor: PackedTensor) -> PackedTensor:
        """transformers groups the value heads by key head; GGUF cycles through the key heads."""
        stem = split_name(name)[1].partition(".")[0]
        if stem in ("ssm_alpha", "ssm_beta", "ssm_a", "ssm_dt"):
            head_size = 1
        elif stem in ("attn_qkv", "attn_gate", "ssm_conv1d", "ssm_out"):
            head_size = self.value_dim
        else:
            return tensor
        axis = 1 if stem == "ssm_out" else 0

        def reorder(values: Floats) -> Floats:
            order = np.arange(values.shape[axis])
            heads = order[-self.value_heads * head_size :]  # queries and keys come before them
            heads[:] = heads.reshape(self.key_heads, -1, head_size).swapaxes(0, 1).flatten()
            return values.take(order, axis)

        return tensor.adapted("order of value heads", reorder)

    def gguf_obstacle(self) -> str | None:
        return None if self.key_dim == self.value_dim else "key and value heads of different sizes"


class Qwen35Moe(Qwen35):
    """Routed experts, beside a shared one with a gate of its own."""

    name = "qwen35moe"
    model_types = ("qwen3_5_moe_text", "qwen3_5_moe")
    hf_names = Qwen35.hf_names | experts.HF_NAMES
    hf_names |= {
        "ffn_gate_inp_shexp": "mlp.shared_expert_gate",
        "ffn_gate_shexp": "mlp.shared_expert.gate_proj",
        "ffn_up_shexp": "mlp.shared_expert.up_proj",
        "ffn_down_shexp": "mlp.shared_expert.down_proj",
    }

    def feed_forward(self, x: Value, i: int) -> Value:
        g, size = self.g, self.settings["expert_shared_feed_forward_length"].count()
        gate = self.weights.tensor(f"blk.{i}.ffn_gate_inp_shexp.weight", 1, self.width)
        share = g.activation(g.matmul(x, gate), "sigmoid")
        shared = g.multiply(self.gated_mlp(x, i, size, "_shexp"), share)
        return g.add(experts.routed(self, x, i), shared)

    @classmethod
    def translate_ffn(cls, config: Setting) -> dict[str, Any]:
        size = config["shared_expert_intermediate_size"].count()
        return experts.translate(config) | {"expert_shared_feed_forward_length": size}
