"""The hyperparameters that most families have, read from GGUF's keys and validated."""

from collections.abc import Mapping
from functools import cached_property

from skainet.architectures.blocks import ExpertSizes
from skainet.architectures.config import MAX_HEAD_DIM, MAX_LAYERS, ConfigValue, require_multiple
from skainet.architectures.network import Network
from skainet.architectures.rope import context_lengths, scaled_rope
from skainet.errors import UnsupportedModelError
from skainet.graph import KVCache, ops

ACTIVATIONS: Mapping[str, ops.ActivationKind] = {
    "silu": "silu",
    "swish": "silu",
    "gelu": "gelu_erf",
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu2": "relu2",
}
SIGMOID_GATING = 2
"""GGUF's `expert_gating_func` for a sigmoid. Softmax is 1."""


def head_size(stated: ConfigValue, width: int, n_heads: int) -> int:
    """The size of an attention head: as stated, or else an equal share of the width."""
    if not stated.given:
        require_multiple(stated.origin, width, "hidden units", n_heads, "attention heads")
        stated = ConfigValue(width // n_heads, stated.origin, stated.key)
    return stated.count(most=MAX_HEAD_DIM)


def vocab_size(net: Network) -> int:
    """The number of tokens: as stated, or else the rows of the embedding table."""
    n_rows = net.weights.n_rows("token_embd.weight", net.config["embedding_length"].count())
    return net.config["vocab_size"].count(n_rows)


def conv_taps(stated: ConfigValue) -> int:
    """The length of a short convolution's kernel."""
    if stated.count() < 2:
        stated.reject("at least 2")
    return stated.count()


def all_but_every(period: int, n_layers: int) -> list[bool]:
    """True for each layer but the last of every period."""
    return [(i + 1) % period != 0 for i in range(n_layers)]


def layer_flags(pattern: ConfigValue, n_layers: int, default_period: int) -> list[bool]:
    """A flag for each layer, which GGUF lists, or gives as the period of `all_but_every`."""
    if isinstance(pattern.value, list | tuple):
        return [entry.flag() for entry in pattern.items(n_layers)]
    return all_but_every(pattern.count(0) or default_period, n_layers)


def reach_of(window: int) -> int | None:
    """How many positions each way a query sees, in a window that GGUF gives by its whole width."""
    return max(window // 2, 1) if window else None


class HParams:
    """The sizes of any transformer. `activation` applies if the file names none."""

    def __init__(self, net: Network, activation: str = "silu") -> None:
        self._net, config = net, net.config
        self.n_layers = config["block_count"].count(most=MAX_LAYERS)
        self.width = config["embedding_length"].count()
        self.n_heads = config["attention.head_count"].count()
        self.head_dim = head_size(config["attention.key_length"], self.width, self.n_heads)
        self.context, _ = context_lengths(config, net.weights)
        """The longest sequence that the model was trained for."""
        self.activation = ACTIVATIONS[config["hidden_activation"].choice(ACTIVATIONS, activation)]

    @cached_property
    def n_vocab(self) -> int:
        return vocab_size(self._net)

    def encoder_attention(self) -> ops.Attention:
        """Attention in both directions. A text is one step, so all layers can share this op."""
        cache = KVCache("encoder", self.n_heads, self.head_dim)
        return ops.Attention(cache, self.n_heads, self.head_dim**-0.5, causal=False)


class DecoderHParams(HParams):
    """The sizes, RoPE and sliding windows of a causal decoder with RMS norms.

    If the file gives a window but no pattern, every layer has it but each `window_period`-th.
    With `may_look_ahead`, an embedder of the family may attend in both directions.
    """

    def __init__(
        self,
        net: Network,
        activation: str = "silu",
        window_period: int = MAX_LAYERS + 1,
        *,
        for_head: bool = False,
        may_look_ahead: bool = False,
    ) -> None:
        super().__init__(net, activation)
        self._config = config = net.config
        self.is_causal = config["attention.causal"].flag(True)
        if not (self.is_causal or (may_look_ahead and config["pooling_type"].count(0))):
            raise UnsupportedModelError(
                f"{config.origin} is a decoder that attends in both directions, "
                "which is not supported."
            )
        self.eps = config["attention.layer_norm_rms_epsilon"].number()
        self.n_kv_heads = config["attention.head_count_kv"].per_layer(self.n_layers)
        self.ffn_sizes = config["feed_forward_length"].per_layer(self.n_layers)
        self.window = config["attention.sliding_window"].count(0)
        flags = layer_flags(
            config["attention.sliding_window_pattern"], self.n_layers, window_period
        )
        self.is_sliding = [bool(self.window) and flag for flag in flags]
        stated, end = config["nextn_predict_layers"], self.n_layers
        start = end - (stated.count(most=end) if for_head else stated.count(0, most=end - 1))
        self.layers = range(start, end) if for_head else range(start)
        """The layers to run: the model's, or `for_head` the last ones, of its prediction head."""
        net.weights.skip_layers(range(self.layers.stop, self.n_layers))

    @cached_property
    def rope(self) -> ops.Rope:
        """The RoPE of the whole model. Layers that use one `Rope` share its angles."""
        return scaled_rope(self._net, self.head_dim)

    def ffn_size(self, i: int) -> int:
        """The hidden size of layer i's MLP."""
        return self.ffn_sizes[i].count()

    def attention(
        self, i: int, *, head_dim: int | None = None, default_scale: float | None = None
    ) -> ops.Attention:
        """The attention op of layer i, with a new KV cache.

        The scale is the file's, or else `default_scale`, or else 1 / sqrt(head_dim).
        """
        config, head_dim = self._config, head_dim or self.head_dim
        n_kv_heads = self.n_kv_heads[i].count(self.n_heads)
        require_multiple(
            config.origin, self.n_heads, "attention heads", n_kv_heads, "key-value heads"
        )
        window = self.window if self.is_sliding[i] and self.window < self.context else None
        reach = None
        if not self.is_causal:
            window, reach = None, reach_of(self.window if self.is_sliding[i] else 0)
        cache = KVCache(f"blk.{i}", n_kv_heads, head_dim, window)
        scale = config["attention.scale"].number(0) or default_scale or head_dim**-0.5
        softcap = config["attn_logit_softcapping"].number(0) or None
        return ops.Attention(cache, self.n_heads, scale, softcap, self.is_causal, reach=reach)

    def experts(self, i: int) -> ExpertSizes:
        """The sizes of layer i's mixture of experts."""
        config = self._config
        count = config["expert_count"].count()
        n_groups = config["expert_group_count"].count(0)
        if 0 < config["expert_group_used_count"].count(0) < n_groups:
            raise UnsupportedModelError(
                f"{config.origin} chooses its experts from a few groups, which is not supported."
            )
        return ExpertSizes(
            count=count,
            n_chosen=config["expert_used_count"].count(most=count),
            ffn_size=config["expert_feed_forward_length"].otherwise(self.ffn_sizes[i]).count(),
            normalize=config["expert_weights_norm"].flag(True),
            is_sigmoid=config["expert_gating_func"].count(0, most=2) == SIGMOID_GATING,
            scale=config["expert_weights_scale"].number(0) or 1.0,
        )
