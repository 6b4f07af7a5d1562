"""What published checkpoints have and the tiny models lack. After a change, run record.py."""

import numpy as np

from tiny import checkpoints, weights
from tiny.checkpoints import Case
from tiny.hybrid_variants import HYBRIDS

IDS = weights.generator("ids").randint(4, 90, 40, np.int32)
SIZES = {
    "vocab_size": 96,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "max_position_embeddings": 512,
    "pad_token_id": 1,
}
DECODER = SIZES | {"num_key_value_heads": 2, "bos_token_id": 2, "eos_token_id": 3}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
LOCAL_GLOBAL = ["sliding_attention", "full_attention"]
GEMMA = {"head_dim": 32, "sliding_window": 6, "query_pre_attn_scalar": 11}
GEMMA4 = {
    "head_dim": 16,
    "global_head_dim": 32,
    "sliding_window": 6,
    "num_hidden_layers": 4,
    "layer_types": LOCAL_GLOBAL * 2,
    "vocab_size_per_layer_input": 96,
    "hidden_size_per_layer_input": 0,
}
QWEN35 = {
    "head_dim": 32,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}
LOADABLE = {"vocab_size": 384}  # fits the tokenizer in vocabularies/qwen2
GROWING_YARN = {
    "rope_type": "yarn",
    "rope_theta": 1000.0,
    "factor": 64.0,
    "original_max_position_embeddings": 8,
    "mscale": 1.0,
    "mscale_all_dim": 1.0,
    "llama_4_scaling_beta": 0.3,
}
TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}


def longrope(original, n_pairs=8):
    factors = {
        "short_factor": np.linspace(1, 2, n_pairs).tolist(),
        "long_factor": np.linspace(2, 9, n_pairs).tolist(),
    }
    return {
        "original_max_position_embeddings": original,
        "rope_scaling": {"type": "longrope", **factors},
    }


DECODERS = {
    **HYBRIDS,
    "llama with biases": ("llama", {"attention_bias": True, "mlp_bias": True}),
    "llama with gelu": ("llama", {"hidden_act": "gelu"}),
    "llama with linear scaling": ("llama", {"rope_scaling": {"type": "linear", "factor": 3}}),
    "llama with dynamic scaling": ("llama", {"rope_scaling": {"type": "dynamic", "factor": 2.0}}),
    "mistral with a window": ("mistral", {"sliding_window": 7}),
    "ministral": (
        "ministral",
        {"head_dim": 16, "sliding_window": 7, "layer_types": [*LOCAL_GLOBAL, "full_attention"]},
    ),
    "mixtral": ("mixtral", {"num_local_experts": 4, "num_experts_per_tok": 2}),
    "smollm3 with other layers": (
        "smollm3",
        {"no_rope_layer_interval": 2, "use_sliding_window": True, "sliding_window": 5},
    ),
    "qwen2 with late windows": (
        "qwen2",
        {"use_sliding_window": True, "sliding_window": 7, "max_window_layers": 1},
    ),
    "qwen2 with its window off": ("qwen2", {"sliding_window": 7, "max_window_layers": 0}),
    "qwen3 with tuned yarn": (
        "qwen3",
        {"rope_scaling": YARN | {"attention_factor": 1.4, "beta_fast": 8, "truncate": False}},
    ),
    "qwen3 with yarn's mscale": (
        "qwen3",
        {"rope_scaling": YARN | {"mscale": 2.0, "mscale_all_dim": 0.5}},
    ),
    "qwen3 experts, shares not normalised": ("qwen3_moe", EXPERTS),
    "qwen3 experts in some layers": (
        "qwen3_moe",
        EXPERTS | {"num_hidden_layers": 4, "decoder_sparse_step": 2, "mlp_only_layers": [3]},
    ),
    "qwen3.5 with wider values": ("qwen3_5_text", QWEN35 | {"linear_value_head_dim": 32}),
    "qwen3.5 experts": (
        "qwen3_5_moe_text",
        QWEN35 | EXPERTS | {"shared_expert_intermediate_size": 32},
    ),
    "qwen3-next": (
        "qwen3_next",
        LOADABLE | QWEN35 | EXPERTS | {"shared_expert_intermediate_size": 32},
    ),
    "qwen3-next with a dense layer": (
        "qwen3_next",
        QWEN35
        | EXPERTS
        | {"shared_expert_intermediate_size": 32}
        | {"mlp_only_layers": [1], "norm_topk_prob": False},
    ),
    "gpt-oss": (
        "gpt_oss",
        LOADABLE
        | {"head_dim": 32, "sliding_window": 6, "num_local_experts": 4, "num_experts_per_tok": 2},
    ),
    "ministral 3": ("ministral3", LOADABLE | {"head_dim": 32, "rope_parameters": GROWING_YARN}),
    "phi3 with a window": ("phi3", {"sliding_window": 7}),
    "phi3 within longrope's original context": ("phi3", longrope(64)),
    "phi3 beyond it": ("phi3", longrope(32)),
    "phi4 with partial rotary": ("phi3", longrope(64, 6) | {"partial_rotary_factor": 0.75}),
    "gemma2 with its own scale": ("gemma2", GEMMA | {"rope_theta": 500.0}),
    "gemma2 without caps": (
        "gemma2",
        GEMMA | {"attn_logit_softcapping": None, "final_logit_softcapping": None},
    ),
    "gemma3 with another pattern": (
        "gemma3_text",
        GEMMA | {"sliding_window_pattern": 2, "rope_scaling": {"rope_type": "linear", "factor": 8}},
    ),
    "gemma4 with experts and K = V": (
        "gemma4_text",
        GEMMA4
        | {"attention_k_eq_v": True, "num_global_key_value_heads": 1, "enable_moe_block": True}
        | {"num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 32},
    ),
    "lfm2 with biases": ("lfm2", {"conv_bias": True, "full_attn_idxs": [1]}),
    "lfm2 untied": (
        "lfm2",
        {"tie_word_embeddings": False, "block_auto_adjust_ff_dim": False, "full_attn_idxs": [0]},
    ),
}

MULTIMODAL = {
    "gemma3": {
        "text_config": DECODER | GEMMA | {"sliding_window_pattern": 2},
        "vision_config": TOWER | {"num_attention_heads": 2, "image_size": 28, "patch_size": 14},
        "mm_tokens_per_image": 4,
    },
    "gemma4": {
        "text_config": DECODER
        | GEMMA4
        | {"hidden_size_per_layer_input": 16, "num_kv_shared_layers": 2},
        "vision_config": TOWER | {"num_attention_heads": 2, "num_key_value_heads": 2},
    },
    "gemma4_unified": {
        "text_config": DECODER
        | {key: value for key, value in GEMMA4.items() if "per_layer" not in key}
        | {"attention_k_eq_v": True, "num_global_key_value_heads": 1},
        "vision_config": {"mm_embed_dim": 16, "output_proj_dims": 16, "patch_size": 2},
    },
    "idefics3": {
        "text_config": DECODER | {"model_type": "llama"},
        "vision_config": TOWER | {"num_attention_heads": 2, "image_size": 28, "patch_size": 14},
        "pad_token_id": 0,
    },
    "qwen3_5": {
        "text_config": DECODER | QWEN35,
        "vision_config": {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2},
    },
    "mistral3": {
        "text_config": DECODER | {"model_type": "mistral", "sliding_window": None},
        "vision_config": TOWER | {"num_attention_heads": 2, "head_dim": 8},
        "tie_word_embeddings": False,
    },
}
ENCODER = SIZES | {"layer_norm_eps": 0.01, "type_vocab_size": 1}
ENCODERS = {
    "bert": ENCODER | {"type_vocab_size": 2},
    "roberta": ENCODER,
    "xlm-roberta": ENCODER,
    "distilbert": {"vocab_size": 96, "dim": 64, "hidden_dim": 96, "n_heads": 4, "n_layers": 2},
}
GEMMA_27B = DECODER | GEMMA | {"query_pre_attn_scalar": 64 // 4}

CASES = {
    **{name: Case(kind, DECODER | settings) for name, (kind, settings) in DECODERS.items()},
    **{name: Case(name, settings, "AutoModel") for name, settings in ENCODERS.items()},
    **{
        f"multimodal {name}": Case(name, settings, "AutoModelForImageTextToText")
        for name, settings in MULTIMODAL.items()
    },
    "bfloat16": Case("qwen3_5_text", DECODER | QWEN35, dtype="bfloat16"),
    "float16": Case("qwen3_5_text", DECODER | QWEN35, dtype="float16"),
    "rows of 80": Case("llama", DECODER | {"intermediate_size": 80}),
    "gemma2 as deep as 27B": Case("gemma2", GEMMA_27B | {"num_hidden_layers": 46}),
    "gemma3 as deep as 27B": Case("gemma3_text", GEMMA_27B | {"num_hidden_layers": 62}),
    "bert with a head": Case("bert", SIZES, "AutoModelForMaskedLM"),
    "arcee": Case("arcee", DECODER),
}


def write(name, folder):
    """Write a variant as transformers saves it, and return its logits or hidden states for IDS."""
    return checkpoints.write(name, CASES[name], folder).outputs
