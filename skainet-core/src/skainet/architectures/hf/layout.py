"""How transformers names and stores one model type. The defaults are Llama's."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from skainet.architectures.config import ConfigValue
from skainet.architectures.hf.keys import decoder_keys
from skainet.tensors import PackedTensor

DECODER_NAMES = {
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
# Experts are stored either stacked ("_exps") or one by one ("_exp", with the expert's number).
EXPERT_NAMES = {
    "ffn_gate_inp": "mlp.gate",
    "ffn_gate_up_exps.weight": "mlp.experts.gate_up_proj",
    "ffn_down_exps.weight": "mlp.experts.down_proj",
    "ffn_gate_exp": "mlp.experts.{}.gate_proj",
    "ffn_up_exp": "mlp.experts.{}.up_proj",
    "ffn_down_exp": "mlp.experts.{}.down_proj",
}


def untied_head(config: ConfigValue) -> set[str]:
    """The head's tensor, unless the config ties it to the embeddings."""
    return set() if config["tie_word_embeddings"].flag(False) else {"output.weight"}


def attention_biases(config: ConfigValue) -> set[str]:
    """The biases of attention's four projections, if the config switches them on."""
    parts = ("q", "k", "v", "output") if config["attention_bias"].flag(False) else ()
    return {f"attn_{part}.bias" for part in parts}


def _head_and_biases(config: ConfigValue) -> set[str]:
    roles = untied_head(config) | attention_biases(config)
    if config["mlp_bias"].flag(False):
        roles |= {f"ffn_{part}.bias" for part in ("gate", "up", "down")}
    return roles


def add_one_to_norms(name: str, tensor: PackedTensor) -> PackedTensor:
    """An `adapt_tensor` for models that store w for a norm that multiplies by 1 + w."""
    return tensor.adapted("1 + w", lambda w: 1 + w) if name.endswith("norm.weight") else tensor


@dataclass(frozen=True, kw_only=True)
class HFLayout:
    """How a checkpoint of transformers maps to GGUF's keys and tensor names."""

    model_types: Sequence[str]
    """The values of `model_type` in config.json."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """What transformers assumes of keys that config.json leaves out."""
    translate: Callable[[ConfigValue], dict[str, Any]] = decoder_keys
    """config.json as GGUF's keys. What GGUF keeps in a tensor is one, under that tensor's name."""
    tensor_names: Mapping[str, str] = field(default_factory=DECODER_NAMES.copy)
    """transformers' name for each of GGUF's, within a layer and without ".weight" or ".bias"."""
    layer_prefix: str = "layers.{}."
    optional_tensors: Callable[[ConfigValue], set[str]] = _head_and_biases
    """The tensors that config.json switches on. In a GGUF their presence says it."""
    gates_alternate: bool = False
    """Whether gates and values take turns in a stack of experts, rather than being its halves."""
    ignored_tensors: str = (
        r"(vision_\w+|visual|audio_tower|embed_vision|embed_audio|multi_modal_projector|mtp)\."
        r"|.*rotary_emb\.\w*inv_freq$"
    )
    """A regular expression for the start of the names of tensors that the model does not need."""
    adapt_tensor: Callable[[str, PackedTensor], PackedTensor] | None = None
    """Gives a small tensor, by its GGUF name, the values that it has in GGUF."""
    repack: Callable[[Mapping[str, PackedTensor]], Mapping[str, PackedTensor]] | None = None
    """Replaces the file's tensors, before any is looked up, where kernels cannot read them."""
