"""A tiny model's GGUF as llama.cpp's converter writes it, made without any of SKaiNET's code.

The tensors' names come from the `gguf` package. A test compares the result with the converter's.
"""

import json
import re

import gguf
import numpy as np

from tiny.weights import norm_offset

ARCHITECTURES = {name: member for member, name in gguf.MODEL_ARCH_NAMES.items()}
ROLES = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding", "mask": "mask"}


def write(folder, weights, settings, path):
    """Write the model with these weights, and with the config and the tokenizer in `folder`.

    A name that the package does not know is taken to be GGUF's already.
    """
    config = json.loads((folder / "config.json").read_bytes())
    architecture = settings["general.architecture"]
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_name(f"tiny-{path.parent.name}")
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    for key, value in (settings | _vocabulary(folder, settings)).items():
        kind = gguf.GGUFValueType.UINT32 if type(value) is int else None
        if key != "general.architecture":
            writer.add_key_value(key, value, kind or gguf.GGUFValueType.get_type(value))
    if (divisors := _rope_divisors(config)) is not None:
        writer.add_tensor("rope_freqs.weight", np.float32(divisors))
    family = ARCHITECTURES[architecture.removesuffix("-assistant")]
    names = gguf.get_tensor_name_map(family, settings[f"{architecture}.block_count"])
    for name, values in _with_stacked_experts(weights).items():
        values = _converted(name, values, config, architecture)
        name = name.replace("dt_bias", "dt_proj.bias").replace("_scalar", "_scalar.weight")
        name = names.get_name(name, try_suffixes=(".weight", ".bias")) or name
        writer.add_tensor(name, np.ascontiguousarray(values))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _vocabulary(folder, settings):
    algorithm = settings["tokenizer.ggml.model"]
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    options = json.loads((folder / "tokenizer_config.json").read_bytes())
    added = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    ids = tokenizer["model"]["vocab"] | added
    tokens = sorted(ids, key=ids.get)

    def kind(token):
        if algorithm == "llama" and token == options["unk_token"]:
            return gguf.TokenType.UNKNOWN
        if re.fullmatch("<0x..>", token):
            return gguf.TokenType.BYTE
        return gguf.TokenType.CONTROL if token in added else gguf.TokenType.NORMAL

    keys = {"tokens": tokens, "token_type": [int(kind(token)) for token in tokens]}
    if algorithm == "llama":  # SentencePiece lists its pieces best first
        first = keys["token_type"].index(gguf.TokenType.NORMAL)
        keys["scores"] = [float(min(0, first - index)) for index in range(len(tokens))]
    else:
        keys["merges"] = [" ".join(pair) for pair in tokenizer["model"]["merges"]]
    if settings["general.architecture"] == "phi3":  # its converter treats added tokens alike
        for index in added.values():
            keys["scores"][index], keys["token_type"][index] = -1000.0, int(gguf.TokenType.CONTROL)
    if algorithm == "gemma4":
        keys["scores"] = [-1000.0] * len(tokens)
    for role, spelt in ROLES.items():
        if f"{role}_token" in options:
            keys[f"{spelt}_token_id"] = ids[options[f"{role}_token"]]
    keys |= {key: options[key] for key in ("add_bos_token", "add_eos_token")}
    return {f"tokenizer.ggml.{key}": value for key, value in keys.items()}


def _rope_divisors(config):
    """The divisor of each frequency, for the two scalings that GGUF has no keys for."""
    if config["model_type"] == "gemma4_text":
        n_pairs = config["global_head_dim"] // 2
        share = config["rope_parameters"]["full_attention"]["partial_rotary_factor"]
        return np.where(np.arange(n_pairs) < share * n_pairs, 1, 1e30)
    scaling = config.get("rope_scaling", {})
    if scaling.get("rope_type") != "llama3":
        return None
    size, low, high = config["head_dim"], scaling["low_freq_factor"], scaling["high_freq_factor"]
    wavelengths = 2 * np.pi * config["rope_theta"] ** (np.arange(0, size, 2) / size)
    n_turns = scaling["original_max_position_embeddings"] / wavelengths
    kept = np.clip((n_turns - low) / (high - low), 0, 1)
    return 1 / (kept + (1 - kept) / scaling["factor"])


def _with_stacked_experts(weights):
    """Each layer's experts as three tensors of [expert, output, input]: gate, up and down."""
    result = {}
    for name, values in weights.items():
        if name.endswith("experts.gate_up_proj"):
            for half, part in zip(("gate", "up"), np.split(values, 2, axis=1), strict=True):
                result[name.replace("gate_up", half) + ".weight"] = part
        elif name.endswith("experts.down_proj"):
            result[name + ".weight"] = values
        elif ".experts.0." in name:
            each = (name.replace("experts.0", f"experts.{i}") for i in range(len(weights)))
            stacked = np.stack([weights[one] for one in each if one in weights])
            result[name.replace("experts.0", "experts")] = stacked
        elif ".experts." not in name:
            result[name] = values
    return result


def _converted(name, values, config, architecture):
    values = values + norm_offset(config["model_type"], name)
    if architecture in ("llama", "smollm3") and name.endswith(("q_proj.weight", "k_proj.weight")):
        # RoPE pairs neighbouring rows here, and the two halves of a head in transformers.
        n_heads = config["num_attention_heads" if "q_proj" in name else "num_key_value_heads"]
        return values.reshape(n_heads, 2, -1, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
    if name.endswith(("conv.weight", "conv1d.weight")):
        values = values[:, 0]
    if name.endswith("A_log"):
        values = -np.exp(values)
    if "linear_attn" in name and "norm" not in name:
        return _with_tiled_value_heads(name, values, config)
    return values


def _with_tiled_value_heads(name, values, config):
    """Value head v reads key head v % n_keys here, and v // (n_values / n_keys) in transformers."""
    n_keys, n_values = config["linear_num_key_heads"], config["linear_num_value_heads"]
    axis = 1 if "out_proj" in name else 0
    has_keys = "qkv" in name or "conv1d" in name  # queries and keys come first, and stay
    start = 2 * n_keys * config["linear_key_head_dim"] if has_keys else 0
    rows = np.arange(start, values.shape[axis]).reshape(n_keys, n_values // n_keys, -1)
    return values.take([*range(start), *rows.swapaxes(0, 1).ravel()], axis)
