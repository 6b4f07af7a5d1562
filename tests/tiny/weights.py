"""Random weights by a tensor's name and shape, the same with every version of NumPy."""

import zlib

import numpy as np

LOGIT_SPREAD = 2.0
# A matrix's standard deviation is its gain over the root of its input width; 1 if not listed.
GAINS = {"o_proj": 0.6, "out_proj": 0.6, "down_proj": 0.6, "w2": 0.6, "gate": 1.5}
QK_MATRICES = ("q_proj", "k_proj", "qkv_proj")
QK_NORMS = ("q_norm", "k_norm", "q_layernorm", "k_layernorm")
POSITION_TABLES = ("pos_embed", "position_embedding", "position_embedding_table", "pos_embedding")
FINAL_NORMS = ("model.norm.weight", "model.embedding_norm.weight")


def generator(name):
    """NumPy promises never to change the stream of `RandomState`, unlike that of `Generator`."""
    return np.random.RandomState(zlib.crc32(name.encode()))


def norm_offset(model_type, name):
    """What the model adds to this tensor: 1 for a norm that stores w and means 1 + w."""
    is_norm = name.endswith("norm.weight") and "linear_attn" not in name
    return int(is_norm and model_type.startswith(("gemma2", "gemma3", "qwen3_5", "qwen3_next")))


def random_tensor(model_type, name, shape, score_spread):
    """Values that matter to the logits. Attention scores get about `score_spread` as deviation."""
    rng, role = generator(f"{model_type} {name}"), name.removesuffix(".weight").split(".")[-1]
    # Gemma scales its embeddings up; at the usual gain it would only predict its own input.
    embedding_gain = 0.5 if model_type.startswith("gemma") else 1.4
    if role == "sinks":
        return rng.normal(2, 1.5, shape)
    if role == "gate_up_proj_bias":  # some pass the limit of the clamped SwiGLU
        return rng.normal(0, 1, shape) * rng.choice([0.6, 8], shape, p=[0.95, 0.05])
    if role in ("bias", "down_proj_bias"):
        return rng.normal(0, 0.6, shape)
    if role in ("input_min", "input_max", "output_min", "output_max"):  # many values pass them
        return rng.uniform(1, 2, shape) * (-1 if role.endswith("min") else 1)
    if role == "std_bias":
        return rng.normal(0, 4, shape)
    if role == "layer_scalar":
        return 1 + rng.choice([-1, 1]) * rng.uniform(0.15, 0.35, shape)
    if role == "A_log":  # with dt_bias: heads that remember from a few tokens to all of them
        return rng.permutation(np.linspace(-3, 0, shape[0])) + rng.normal(0, 0.2, shape)
    if role == "dt_bias":
        return rng.normal(-1, 0.7, shape)
    if len(shape) > 3:  # a tower's convolution
        return rng.normal(0, np.prod(shape[1:]) ** -0.5, shape)
    if role in POSITION_TABLES:
        return rng.normal(0, 0.7, shape)
    if len(shape) > 1:
        gains = GAINS | dict.fromkeys(QK_MATRICES, score_spread**0.5)
        gains |= dict.fromkeys(("embed_tokens", "lm_head"), embedding_gain)
        return rng.normal(0, gains.get(role, 1) / shape[-1] ** 0.5, shape)
    scale = LOGIT_SPREAD / embedding_gain if name in FINAL_NORMS else 1
    if role in QK_NORMS:  # Gemma 4 does not divide its scores by the root of the head size
        scale = (score_spread / (shape[0] ** 0.5 if model_type.startswith("gemma4") else 1)) ** 0.5
    return scale * rng.uniform(0.5, 1.5, shape) - norm_offset(model_type, name)
