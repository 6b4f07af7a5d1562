"""The variants of Granite, Nemotron-H, LFM2 MoE and LFM3, which variants.py lists with the rest."""

GRANITE = {
    "vocab_size": 384,  # fits the tokenizer in vocabularies/qwen2
    "embedding_multiplier": 3.0,
    "attention_multiplier": 0.4,
    "residual_multiplier": 0.5,
    "logits_scaling": 2.0,
}
GRANITE_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2, "intermediate_size": 32}
GRANITE_H = GRANITE | {
    "layer_types": ["mamba", "attention", "mamba"],
    "mamba_n_heads": 8,
    "mamba_d_state": 16,
    "num_local_experts": 0,
    "shared_intermediate_size": 64,
    "tie_word_embeddings": True,
}
NEMOTRON_H = {
    "vocab_size": 384,
    "num_hidden_layers": 5,
    "hybrid_override_pattern": "M-*M-",
    "head_dim": 8,
    "mamba_num_heads": 12,
    "mamba_head_dim": 16,
    "n_groups": 2,
    "ssm_state_size": 16,
}
SIGMOID_EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 32}
NEMOTRON_MOE = NEMOTRON_H | SIGMOID_EXPERTS
NEMOTRON_MOE |= {
    "hybrid_override_pattern": "ME*ME",
    "n_routed_experts": 4,
    "moe_shared_expert_intermediate_size": 64,
    "routed_scaling_factor": 2.5,
}
LFM2_MOE = SIGMOID_EXPERTS | {
    "vocab_size": 384,
    "layer_types": ["conv", "full_attention", "conv"],
    "num_dense_layers": 1,
    "num_experts": 4,
}
LFM3 = {"vocab_size": 384, "num_hidden_layers": 5, "head_dim": 32, "sliding_window": 6}

HYBRIDS = {
    "granite": ("granite", GRANITE),
    "granite experts": ("granitemoe", GRANITE | GRANITE_EXPERTS),
    "granite with a shared expert": (
        "granitemoeshared",
        GRANITE | GRANITE_EXPERTS | {"shared_intermediate_size": 64},
    ),
    "granite 4-H": ("granitemoehybrid", GRANITE_H),
    "granite 4-H experts": (
        "granitemoehybrid",
        GRANITE_H | GRANITE_EXPERTS | {"mamba_n_groups": 2},
    ),
    "granite 4 without mamba": (
        "granitemoehybrid",
        GRANITE_H | {"layer_types": ["attention"] * 3, "position_embedding_type": "rope"},
    ),
    "nemotron-h": ("nemotron_h", NEMOTRON_H),
    "nemotron-h with biases": ("nemotron_h", NEMOTRON_H | {"use_bias": True, "mlp_bias": True}),
    "nemotron-h experts": ("nemotron_h", NEMOTRON_MOE),
    "nemotron-h latent experts": (
        "nemotron_h",
        NEMOTRON_MOE | {"moe_latent_size": 32, "norm_topk_prob": False},
    ),
    "lfm2 experts": ("lfm2_moe", LFM2_MOE),
    "lfm2 experts without a bias": (
        "lfm2_moe",
        LFM2_MOE
        | {"use_expert_bias": False, "norm_topk_prob": False, "routed_scaling_factor": 2.0},
    ),
    "lfm3": ("lfm3", LFM3),
    "lfm3 without gates or later norms": (
        "lfm3",
        LFM3 | {"use_attention_gate": False, "use_sandwich_norm": False},
    ),
}
