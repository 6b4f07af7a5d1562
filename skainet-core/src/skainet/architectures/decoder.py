"""The pre-norm decoder and its ordinary blocks. A family overrides those in which it differs."""

from typing import Any, ClassVar

from skainet.architectures import rope
from skainet.architectures.description import N_CANDIDATES
from skainet.architectures.family import Family, require_multiple
from skainet.architectures.settings import MAX_LAYERS, Setting
from skainet.architectures.weights import Weights, split_name
from skainet.errors import UnsupportedModelError
from skainet.graph import Graph, KVCache, Value, ops
from skainet.tensors import PackedTensor


def all_but_every(period: int, n_layers: int) -> list[bool]:
    """True for each layer but the last of every period."""
    return [(i + 1) % period != 0 for i in range(n_layers)]


def layers_of_type(config: Setting, kind: str, default: list[bool]) -> list[bool]:
    """Which of a config's `layer_types` are `kind`, the others being full attention."""
    if not config["layer_types"].given:
        return default
    types = config["layer_types"].items(len(default))
    return [entry.choice((kind, "full_attention")) == kind for entry in types]


class Decoder(Family):
    """Embedding, then layers of attention and a gated feed-forward block, then a head."""

    hf_layer = "layers.{}."
    hf_names: ClassVar[dict[str, str]] = {
        "token_embd": "embed_tokens",
        "output_norm": "norm",
        "output": "lm_head",
        "attn_norm": "input_layernorm",
        "attn_q": "self_attn.q_proj",
        "attn_k": "self_attn.k_proj",
        "attn_v": "self_attn.v_proj",
        "attn_q_norm": "self_attn.q_norm",
        "attn_k_norm": "self_attn.k_norm",
        "attn_output": "self_attn.o_proj",
        "ffn_norm": "post_attention_layernorm",
        "ffn_gate": "mlp.gate_proj",
        "ffn_up": "mlp.up_proj",
        "ffn_down": "mlp.down_proj",
    }
    hf_harmless = (
        r"(vision_\w+|visual|audio_tower|embed_vision|embed_audio|multi_modal_projector|mtp)\."
        r"|.*rotary_emb\.\w*inv_freq$"
    )
    default_activation = "silu"
    gguf_pairing: ClassVar[rope.Pairing] = "halves"
    """Which columns of Q and K form RoPE's pairs in a GGUF. transformers always pairs halves."""
    qk_norms: ClassVar[bool] = False
    """Whether each head of the queries and keys is normed before it is turned."""
    norms_add_one: ClassVar[bool] = False
    """Whether transformers stores w for a norm that multiplies by 1 + w."""
    window_period: ClassVar[int] = MAX_LAYERS + 1
    """Unless a file lists them, every layer has the window but each n-th."""
    output_norm: ClassVar[str] = "output_norm"

    global_rope: ops.Rope

    def __init__(self, settings: Setting, weights: Weights, *, hf_order: bool) -> None:
        super().__init__(settings, weights, hf_order=hf_order)
        if not settings["attention.causal"].flag(True):
            raise UnsupportedModelError(
                f"{settings.origin} is a {self.name} model that attends in both directions, "
                "which is not supported."
            )
        self.eps = settings["attention.layer_norm_rms_epsilon"].number()
        self.scale = settings["attention.scale"].number(0) or self.default_scale()
        self.softcap = settings["attn_logit_softcapping"].number(0) or None
        self.pairing: rope.Pairing = "halves" if hf_order else self.gguf_pairing
        self.trained_context, self.default_context = rope.contexts(settings, weights)
        self.n_kv_heads = settings["attention.head_count_kv"].per_layer(self.n_layers)
        self.ffn_sizes = settings["feed_forward_length"].per_layer(self.n_layers)
        self.window = settings["attention.sliding_window"].count(0)
        pattern = self.layer_pattern("attention.sliding_window_pattern", self.window_period)
        self.is_local = [bool(self.window) and has_window for has_window in pattern]

    def default_scale(self) -> float:
        return float(self.head_dim**-0.5)

    def layer_pattern(self, key: str, default_period: int) -> list[bool]:
        """A flag for each layer, which GGUF lists or gives as a period."""
        pattern = self.settings[key]
        if isinstance(pattern.value, list | tuple):
            return [entry.flag() for entry in pattern.items(self.n_layers)]
        return all_but_every(pattern.count(0) or default_period, self.n_layers)

    def graph(self, *, long: bool) -> Graph:
        self.global_rope = rope.scaled_rope(
            self.settings, self.weights, self.head_dim, self.pairing, long=long
        )
        n_predicting = self.settings["nextn_predict_layers"].count(0, most=self.n_layers - 1)
        layers = range(self.n_layers - n_predicting)
        self.weights.skip_layers(range(layers.stop, self.n_layers))

        table = self.weights.matrix("token_embd.weight", self.n_vocab, self.width)
        x = self.embed(table)
        for i in layers:
            x = self.layer(x, i)
        logits = self.head(self.norm(x, self.output_norm), table)
        ids, best, totals = self.g.candidates(logits, N_CANDIDATES)
        return self.g.finish(logits=logits, top_ids=ids, top_logits=best, totals=totals)

    def embed(self, table: PackedTensor) -> Value:
        return self.g.embed(table)

    def layer(self, x: Value, i: int) -> Value:
        x = self.g.add(x, self.attention(self.norm(x, f"blk.{i}.attn_norm"), i))
        return self.g.add(x, self.feed_forward(self.norm(x, f"blk.{i}.ffn_norm"), i))

    def head(self, x: Value, table: PackedTensor) -> Value:
        if self.weights.has("output.weight"):
            return self.linear(x, "output", self.n_vocab)
        self.weights.skip("output.weight")  # a stored copy of the tied head
        return self.g.matmul(x, table)

    def norm(self, x: Value, name: str, size: int | None = None) -> Value:
        return self.g.rms_norm(x, self.weights.tensor(f"{name}.weight", size or x.width), self.eps)

    def attention(self, x: Value, i: int) -> Value:
        cache = self.kv_cache(i)
        q, k, v = self.qkv(x, i, self.n_heads * self.head_dim, cache.n_kv_heads * self.head_dim)
        mixed = self.attend(cache, self.positioned(q, i, "q"), self.positioned(k, i, "k"), v)
        return self.linear(mixed, f"blk.{i}.attn_output", self.width)

    def kv_cache(self, i: int) -> KVCache:
        n_kv_heads = self.n_kv_heads[i].count(self.n_heads)
        origin = self.settings.origin
        require_multiple(origin, self.n_heads, "attention heads", n_kv_heads, "key-value heads")
        window = self.window if self.is_local[i] and self.window < self.trained_context else None
        return KVCache(f"blk.{i}", n_kv_heads, self.head_dim_of(i), window)

    def rope_of(self, i: int) -> ops.Rope | None:
        return self.global_rope

    def positioned(self, x: Value, i: int, part: str) -> Value:
        """Queries or keys, normed head by head if the family does so, and turned."""
        if self.qk_norms:
            x = self.norm(x, f"blk.{i}.attn_{part}_norm", self.head_dim_of(i))
        turn = self.rope_of(i)
        return self.g.rope(x, turn) if turn else x

    def head_dim_of(self, i: int) -> int:
        return self.head_dim

    def attend(self, cache: KVCache, q: Value, *kv: Value) -> Value:
        op = ops.Attention(cache, self.n_heads, self.scale, self.softcap)
        return self.g.attention(op, q, *kv)

    def short_conv(self, x: Value, name: str, taps: Setting) -> Value:
        """A causal convolution of each column on its own."""
        if taps.count() < 2:
            taps.reject("at least 2")
        x = self.g.short_conv(x, self.weights.tensor(f"{name}.weight", x.width, taps.count()))
        bias = self.bias(name, x.width)
        return self.g.affine(x, bias=bias) if bias else x

    def feed_forward(self, x: Value, i: int) -> Value:
        return self.gated_mlp(x, i, self.ffn_sizes[i].count())

    def gated_mlp(self, x: Value, i: int, size: int, suffix: str = "") -> Value:
        gate = self.linear(x, f"blk.{i}.ffn_gate{suffix}", size)
        up = self.linear(x, f"blk.{i}.ffn_up{suffix}", size)
        return self.linear(self.gated(gate, up), f"blk.{i}.ffn_down{suffix}", self.width)

    def gated(self, gate: Value, up: Value) -> Value:
        return self.g.multiply(self.g.activation(gate, self.activation), up)

    @classmethod
    def translate(cls, config: Setting) -> dict[str, Any]:
        keys = super().translate(config)
        n_kv_heads = config["num_key_value_heads"].count(keys["attention.head_count"])
        eps = config["norm_eps"].otherwise(config["rms_norm_eps"]).number(1e-6)
        keys |= {"attention.head_count_kv": n_kv_heads, "attention.layer_norm_rms_epsilon": eps}
        return keys | cls.translate_rope(config, keys["attention.key_length"])

    @classmethod
    def translate_rope(cls, config: Setting, head_dim: int) -> dict[str, Any]:
        return rope.translate_rope(config, rope.hf_parameters(config), head_dim)

    @classmethod
    def translate_window(cls, config: Setting, usual: list[bool]) -> dict[str, Any]:
        """`usual` says which layers have the window if the config does not list their types."""
        window = config["sliding_window"].count(0)
        local = layers_of_type(config, "sliding_attention", usual)
        return {"attention.sliding_window": window, "attention.sliding_window_pattern": local}

    @classmethod
    def optional_tensors(cls, config: Setting) -> set[str]:
        roles = set() if config["tie_word_embeddings"].flag(False) else {"output.weight"}
        if config["attention_bias"].flag(False):
            roles |= {f"attn_{part}.bias" for part in ("q", "k", "v", "output")}
        if config["mlp_bias"].flag(False):
            roles |= {f"ffn_{part}.bias" for part in ("gate", "up", "down")}
        return roles

    @classmethod
    def from_hf(cls, name: str, tensor: PackedTensor) -> PackedTensor:
        if cls.norms_add_one and name.endswith("norm.weight"):
            return tensor.adapted("1 + w", lambda weight: 1 + weight)
        return tensor

    def in_gguf_order(self, name: str, tensor: PackedTensor) -> PackedTensor:
        role = split_name(name)[1]
        if self.gguf_pairing == "halves" or not role.startswith(("attn_q.", "attn_k.")):
            return tensor
        halves = (tensor.shape[0] // self.head_dim, 2, self.head_dim // 2, -1)
        return tensor.adapted("RoPE's pairs", lambda rows: rows.reshape(halves).swapaxes(1, 2))
