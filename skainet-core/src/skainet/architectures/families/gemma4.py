"""Gemma 4: two head sizes, layers that read others' caches, per-layer embeddings, and experts."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from skainet.architectures import experts
from skainet.architectures.families.gemma import Gemma3
from skainet.architectures.settings import MAX_HEAD_DIM, Setting
from skainet.architectures.weights import Weights
from skainet.graph import KVCache, Value
from skainet.tensors import PackedTensor


class Gemma4(Gemma3):
    name = "gemma4"
    model_types = ("gemma4_text", "gemma4")
    hf_defaults = Gemma3.hf_defaults | {
        "hidden_size_per_layer_input": 256,
        "num_hidden_layers": 30,
        "query_pre_attn_scalar": 1,
        "rope_parameters": {
            "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25}
        },
        "sliding_window": 512,
        "vocab_size": 262144,
    }
    hf_names = Gemma3.hf_names | {
        "per_layer_token_embd": "embed_tokens_per_layer",
        "per_layer_model_proj": "per_layer_model_projection",
        "per_layer_proj_norm": "per_layer_projection_norm",
        "inp_gate": "per_layer_input_gate",
        "proj": "per_layer_projection",
        "post_norm": "post_per_layer_input_norm",
        "layer_output_scale.weight": "layer_scalar",
        "ffn_gate_inp": "router.proj",
        "ffn_gate_inp.scale": "router.scale",
        "ffn_gate_up_exps.weight": "experts.gate_up_proj",
        "ffn_down_exps.weight": "experts.down_proj",
        "ffn_down_exps.scale": "router.per_expert_scale",
        "pre_ffw_norm_2": "pre_feedforward_layernorm_2",
        "post_ffw_norm_1": "post_feedforward_layernorm_1",
        "post_ffw_norm_2": "post_feedforward_layernorm_2",
    }
    norms_add_one = False

    layer_inputs: Value

    def __init__(self, settings: Setting, weights: Weights, *, hf_order: bool) -> None:
        super().__init__(settings, weights, hf_order=hf_order)
        weights.tensor("rope_freqs.weight", self.head_dim // 2)  # optional in other families
        self.n_owners = self.n_layers - settings["attention.shared_kv_layers"].count(0)
        if set(self.is_local[: max(self.n_owners, 0)]) != set(self.is_local):
            settings["attention.shared_kv_layers"].reject("small enough to leave caches to share")
        self.latest_cache: dict[bool, KVCache] = {}
        """For layers with a window and without: the cache of the last one that has its own."""
        # Global layers may have no V matrix, which published GGUFs say only by leaving it out.
        owners = [i for i in range(self.n_owners) if not self.is_local[i]]
        names = [f"blk.{i}.attn_{part}.weight" for i in owners for part in ("v", "qkv")]
        self.keys_are_values = settings["attention.k_eq_v"].flag(
            not any(n in weights for n in names)
        )
        self.input_size = settings["embedding_length_per_layer_input"].count(0)

    def default_scale(self) -> float:
        return 1.0

    def embed(self, table: PackedTensor) -> Value:
        x = super().embed(table)
        if self.input_size:
            self.layer_inputs = self.embed_per_layer(x)
        return x

    def embed_per_layer(self, x: Value) -> Value:
        """One small input for each layer, side by side."""
        g, size, total = self.g, self.input_size, self.input_size * self.n_layers
        table = self.weights.matrix("per_layer_token_embd.weight", self.n_vocab, total)
        projected = self.linear(g.affine(x, self.width**-0.5), "per_layer_model_proj", total)
        projected = self.norm(projected, "per_layer_proj_norm", size)
        return g.affine(g.add(projected, g.affine(g.embed(table), size**0.5)), 0.5**0.5)

    def layer(self, x: Value, i: int) -> Value:
        x = super().layer(x, i)
        if size := self.input_size:
            own_input = self.g.slice(self.layer_inputs, i * size, size)
            gated = self.gated(self.linear(x, f"blk.{i}.inp_gate", size), own_input)
            update = self.linear(gated, f"blk.{i}.proj", self.width)
            x = self.g.add(x, self.norm(update, f"blk.{i}.post_norm"))
        scale, width = self.weights.tensor(f"blk.{i}.layer_output_scale.weight", 1), self.width
        return self.g.affine(
            x, weight=scale.adapted("repeated", lambda s: s.repeat(width), (width,))
        )

    def head_dim_of(self, i: int) -> int:
        return self.rope_of(i).head_dim

    def attention(self, x: Value, i: int) -> Value:
        is_owner = i < self.n_owners
        mixed = self.attend_own_cache(x, i) if is_owner else self.attend_shared_cache(x, i)
        return self.linear(mixed, f"blk.{i}.attn_output", self.width)

    def attend_own_cache(self, x: Value, i: int) -> Value:
        cache = self.latest_cache[self.is_local[i]] = self.kv_cache(i)
        q_size, kv_size = self.n_heads * cache.head_dim, cache.n_kv_heads * cache.head_dim
        if self.keys_are_values and not self.is_local[i]:
            q = self.linear(x, f"blk.{i}.attn_q", q_size)
            k = v = self.linear(x, f"blk.{i}.attn_k", kv_size)
        else:
            q, k, v = self.qkv(x, i, q_size, kv_size)
        v = self.g.rms_norm(v, None, self.eps, cache.head_dim)
        return self.attend(cache, self.positioned(q, i, "q"), self.positioned(k, i, "k"), v)

    def attend_shared_cache(self, x: Value, i: int) -> Value:
        for unused in ("k", "v", "k_norm"):
            self.weights.skip(f"blk.{i}.attn_{unused}.weight")
        cache = self.latest_cache[self.is_local[i]]
        q = self.linear(x, f"blk.{i}.attn_q", self.n_heads * cache.head_dim)
        return self.attend(cache, self.positioned(q, i, "q"))

    def feed_forward(self, x: Value, i: int) -> Value:
        dense = super().feed_forward(x, i)
        if not self.settings["expert_count"].count(0):
            return dense
        weight = self.weights.tensor(f"blk.{i}.ffn_gate_inp.scale", self.width)
        normed = self.g.affine(self.g.rms_norm(x, weight, self.eps), self.width**-0.5)
        scores = experts.scores(self, normed, i)
        scales = self.weights.tensor(f"blk.{i}.ffn_down_exps.scale", scores.width)
        routed = experts.mix(self, self.norm(x, f"blk.{i}.pre_ffw_norm_2"), scores, i, scales)
        dense = self.norm(dense, f"blk.{i}.post_ffw_norm_1")
        return self.g.add(dense, self.norm(routed, f"blk.{i}.post_ffw_norm_2"))

    @classmethod
    def translate(cls, config: Setting) -> dict[str, Any]:
        keys = super().translate(config)
        n_layers, n_shared = keys["block_count"], config["num_kv_shared_layers"].count(0)
        local = [*keys.get("attention.sliding_window_pattern", [False] * n_layers)[:-1], False]
        head_dim, n_kv_heads = _global_heads(config, keys["attention.head_count_kv"])
        size, widening = keys["feed_forward_length"], 1 + config["use_double_wide_mlp"].flag(False)
        keys |= {
            "attention.sliding_window": config["sliding_window"].count(),
            "attention.sliding_window_pattern": local,
            "attention.shared_kv_layers": n_shared,
            "attention.k_eq_v": config["attention_k_eq_v"].flag(False),
            "attention.key_length": head_dim,
            "attention.value_length": head_dim,
            "attention.key_length_swa": keys["attention.key_length"],
            "attention.value_length_swa": keys["attention.key_length"],
            "rope.dimension_count_swa": keys["attention.key_length"],
            "attention.head_count_kv": [
                keys["attention.head_count_kv"] if is_local else n_kv_heads for is_local in local
            ],
            "feed_forward_length": [
                size if i < n_layers - n_shared else size * widening for i in range(n_layers)
            ],
            "embedding_length_per_layer_input": config["hidden_size_per_layer_input"].count(0),
            **cls.translate_rope(config, head_dim),
        }
        return keys | experts.translate(config) if config["enable_moe_block"].flag(False) else keys

    @classmethod
    def translate_rope(cls, config: Setting, head_dim: int) -> dict[str, Any]:
        unscaled = PackedTensor.from_array(np.ones(-(-head_dim // 2)), "rope_freqs")
        return {"rope_freqs.weight": unscaled} | super().translate_rope(config, head_dim)


def _global_heads(config: Setting, n_local_kv_heads: int) -> tuple[int, int]:
    """The head size and the key-value heads of layers without a window, in either spelling."""
    head_dim, n_kv_heads = config["global_head_dim"], config["num_global_key_value_heads"]
    overrides = config["per_layer_config"]
    if isinstance(overrides.value, Mapping):
        last = overrides[max(overrides.value, key=lambda layer: layer.zfill(9), default="")]
        head_dim = last["head_dim"].otherwise(config["head_dim"])
        n_kv_heads = last["num_key_value_heads"]
    elif not config["attention_k_eq_v"].flag(False):
        n_kv_heads = config["num_key_value_heads"]
    return head_dim.count(512, most=MAX_HEAD_DIM), n_kv_heads.count(n_local_kv_heads)
