"""The base of all families: how one is named, what it says of each dialect, and its layers' parts.

A forward pass knows one dialect, GGUF's. A family says how transformers spells the same settings
and tensors, and that one statement serves both loading and conversion.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

from skainet.architectures.description import Pooling
from skainet.architectures.settings import MAX_HEAD_DIM, MAX_LAYERS, Setting
from skainet.architectures.weights import Weights, split_name
from skainet.errors import ModelFileError
from skainet.graph import Builder, Graph, Value
from skainet.graph.ops import ActivationKind
from skainet.tensors import PackedTensor

ACTIVATIONS: Mapping[str, ActivationKind] = {
    "silu": "silu",
    "swish": "silu",
    "gelu": "gelu_erf",
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
}


def require_multiple(origin: str, total: int, what: str, part: int, of_what: str) -> None:
    if total % part:
        raise ModelFileError(
            f"{origin} gives the model {total} {what}, which its {part} {of_what} do not divide."
        )


def head_size(stated: Setting, width: int, n_heads: int) -> int:
    """The size of an attention head: as stated, or else an equal share of the width."""
    if not stated.given:
        require_multiple(stated.origin, width, "hidden units", n_heads, "attention heads")
        stated = Setting(width // n_heads, stated.origin, stated.key)
    return stated.count(most=MAX_HEAD_DIM)


class Family(ABC):
    """An instance writes one graph, taking its weights as it goes."""

    name: ClassVar[str]
    """GGUF's `general.architecture`. A variant without a name of its own shares its parent's."""
    model_types: ClassVar[tuple[str, ...]] = ()
    """The values of `model_type` in config.json."""
    gguf_defaults: ClassVar[dict[str, Any]] = {}
    """What GGUF's readers assume of keys that a file leaves out."""
    hf_defaults: ClassVar[dict[str, Any]] = {}
    """What transformers assumes of keys that config.json leaves out."""
    hf_names: ClassVar[dict[str, str]]
    """transformers' name for each of GGUF's, within a layer and without ".weight" or ".bias"."""
    hf_layer: ClassVar[str]
    hf_harmless: ClassVar[str]
    """Matches the start of the names of tensors that the model has no need of."""
    default_activation: ClassVar[str]

    pooling: Pooling | None = None

    def __init__(self, settings: Setting, weights: Weights, *, hf_order: bool) -> None:
        self.settings, self.weights = settings, weights
        self.hf_order = hf_order
        """Whether the rows of matrices are in transformers' order, where GGUF has another."""
        self.g = Builder()
        self.n_layers = settings["block_count"].count(most=MAX_LAYERS)
        self.width = settings["embedding_length"].count()
        self.n_heads = settings["attention.head_count"].count()
        self.head_dim = head_size(settings["attention.key_length"], self.width, self.n_heads)
        n_embedded = weights.n_rows("token_embd.weight", self.width)
        self.n_vocab = settings["vocab_size"].count(n_embedded)
        self.trained_context = self.default_context = settings["context_length"].count()
        activation = settings["hidden_activation"].choice(ACTIVATIONS, self.default_activation)
        self.activation = ACTIVATIONS[activation]

    @abstractmethod
    def graph(self, *, long: bool) -> Graph:
        """The forward pass; `long` if sequences may exceed `default_context`."""

    def bias(self, name: str, size: int) -> PackedTensor | None:
        """The bias of a projection, if the model has one."""
        if self.has_bias(split_name(name)[1]):
            return self.weights.tensor(f"{name}.bias", size)
        return None

    def has_bias(self, role: str) -> bool:
        return self.weights.has(f"{role}.bias")

    def linear(self, x: Value, name: str, size: int) -> Value:
        weight = self.weights.matrix(f"{name}.weight", size, x.width)
        return self.g.matmul(x, weight, self.bias(name, size))

    def fused_linears(self, x: Value, name: str, *sizes: int) -> list[Value]:
        """The projections whose rows follow each other in one matrix."""
        weight = self.weights.matrix(f"{name}.weight", sum(sizes), x.width)
        bias = self.bias(name, sum(sizes))
        results, start = [], 0
        for size in sizes:
            stop = start + size
            own_bias = bias and bias.reshaped(sum(sizes), 1).rows(start, stop).reshaped(size)
            results.append(self.g.matmul(x, weight.rows(start, stop), own_bias))
            start = stop
        return results

    def linears(self, x: Value, i: int, fused: str, **sizes: int) -> list[Value]:
        """A layer's projections of one input: a matrix for each, unless the file has `fused`."""
        if f"blk.{i}.{fused}.weight" in self.weights:
            return self.fused_linears(x, f"blk.{i}.{fused}", *sizes.values())
        return [self.linear(x, f"blk.{i}.{role}", size) for role, size in sizes.items()]

    def qkv(self, x: Value, i: int, q_size: int, kv_size: int) -> list[Value]:
        return self.linears(x, i, "attn_qkv", attn_q=q_size, attn_k=kv_size, attn_v=kv_size)

    @classmethod
    def from_gguf(cls, values: dict[str, Any]) -> dict[str, Any]:
        """A GGUF's metadata, less the architecture's prefix, with what its writer left unsaid."""
        return cls.gguf_defaults | values

    @classmethod
    def translate(cls, config: Setting) -> dict[str, Any]:
        """config.json as GGUF's metadata, less the architecture's prefix. What GGUF keeps in a
        tensor is given as one, under that tensor's name."""
        width, n_heads = config["hidden_size"].count(), config["num_attention_heads"].count()
        head_dim = head_size(config["head_dim"], width, n_heads)
        activation = config["hidden_activation"].otherwise(config["hidden_act"])
        return {
            "vocab_size": config["vocab_size"].count(),
            "context_length": config["max_position_embeddings"].count(),
            "block_count": config["num_hidden_layers"].count(most=MAX_LAYERS),
            "embedding_length": width,
            "hidden_activation": activation.choice(ACTIVATIONS, cls.default_activation),
            "attention.head_count": n_heads,
            "attention.key_length": head_dim,
            "attention.value_length": head_dim,
            **cls.translate_ffn(config),
        }

    @classmethod
    def translate_ffn(cls, config: Setting) -> dict[str, Any]:
        return {"feed_forward_length": config["intermediate_size"].count()}

    @classmethod
    def optional_tensors(cls, config: Setting) -> set[str]:
        """The tensors that config.json switches on; in a GGUF their presence says it."""
        return set()

    @classmethod
    def from_hf(cls, name: str, tensor: PackedTensor) -> PackedTensor:
        """A small tensor of transformers with the values that GGUF gives it."""
        return tensor

    def in_gguf_order(self, name: str, tensor: PackedTensor) -> PackedTensor:
        """For conversion: a tensor that is in transformers' order, in GGUF's."""
        return tensor

    def gguf_obstacle(self) -> str | None:
        """For conversion: what the model has that other readers of GGUF could not load."""
        return None
