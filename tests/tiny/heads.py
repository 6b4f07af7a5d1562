"""Tiny prediction heads and assistants for the tiny models, in both formats.

`record_heads.py` writes what transformers makes of them. GGUFs are written without any of
SKaiNET's code.
"""

import json
import shutil
from functools import cache

import numpy as np

import needs
import tiny
from tiny import checkpoints, gguf_form, variants
from tiny.weights import generator, random_tensor

QWENS = ["qwen35", "qwen35-moe", "qwen3-next"]
ASSISTANTS = {"assistant": False, "clustered-assistant": True}
N_CLUSTERS, N_CHOSEN = 24, 5
IDS = generator("heads").randint(5, 350, 48)
STARTS, DEPTH = (1, 31, 38, 44), 3
"""The references are for drafts after so many of `IDS`, which go on with the ids that follow."""


def reference_path(name):
    return checkpoints.reference_path(f"{name} head")


def _copy(name, folder):
    """Write a tiny model's `hf/` into a folder, and return its config and its weights."""
    folder.mkdir(parents=True)
    if name in tiny.MODELS:
        weights = checkpoints.write(name, tiny.case(name), folder).weights
        shutil.copytree(tiny.model(name, "hf"), folder, dirs_exist_ok=True)
    else:
        weights = checkpoints.write(name, variants.CASES[name], folder).weights
    return json.loads((folder / "config.json").read_bytes()), weights


def _qwen_head(config, weights):
    """A layer like the model's last of full attention, with an expert in each tensor."""
    kind, width = config["model_type"], config["hidden_size"]
    like = max(name for name in weights if "q_proj" in name).partition("self_attn")[0]
    shapes = {
        name.replace(like, "mtp.layers.0."): values.shape
        for name, values in weights.items()
        if name.startswith(like)
        and not name.endswith(("experts.gate_up_proj", "experts.down_proj"))
    }
    for expert in range(config.get("num_experts", 0)):
        stem, size = f"mtp.layers.0.mlp.experts.{expert}", config["moe_intermediate_size"]
        shapes |= {f"{stem}.{part}_proj.weight": (size, width) for part in ("gate", "up")}
        shapes[f"{stem}.down_proj.weight"] = (width, size)
    shapes |= {"mtp.fc.weight": (width, 2 * width), "mtp.norm.weight": (width,)}
    head = {name: random_tensor(kind, name, shape, 2.5) for name, shape in shapes.items()}
    for part in ("embedding", "hidden"):
        name = f"mtp.pre_fc_norm_{part}.weight"
        head[name] = generator(name).uniform(-0.5, 0.5, width)
    return {name: np.float32(values) for name, values in head.items()}


def _as_last_layer(head, index):
    """The head's layer as one more of the model's, and its other tensors as GGUF has them."""
    names = {"fc": "eh_proj", "norm": "shared_head_norm"}
    names |= {"pre_fc_norm_embedding": "enorm", "pre_fc_norm_hidden": "hnorm"}
    parts = {f"mtp.{old}.": f"blk.{index}.nextn.{new}." for old, new in names.items()}
    return _renamed(head, parts | {"mtp.layers.0.": f"model.layers.{index}."})


def _renamed(weights, parts):
    for old, new in parts.items():
        weights = {name.replace(old, new): values for name, values in weights.items()}
    return weights


@cache
def qwen(name):
    """A folder with the model and its head: in `hf/` and `model.gguf`, and apart in `split/`."""
    folder = tiny.scratch(f"{name}-with-a-head")
    config, weights = _copy(name, folder / "hf")
    head = _qwen_head(config, weights)
    checkpoints.write_safetensors(weights | head, folder / "hf" / "model.safetensors")
    if name in tiny.MODELS:
        settings, n_layers = tiny.definition(name)["gguf"], config["num_hidden_layers"]
        prefix = settings["general.architecture"]
        recurrent = f"{prefix}.attention.recurrent_layers"
        settings |= {f"{prefix}.block_count": n_layers + 1, f"{prefix}.nextn_predict_layers": 1}
        settings[recurrent] = [*settings[recurrent], False]
        head = _as_last_layer(head, n_layers)
        gguf_form.write(folder / "hf", weights | head, settings, folder / "model.gguf")
        (folder / "split").mkdir()
        shutil.copy(tiny.model(name, "model.gguf"), folder / "split")
        shared = {key: values for key, values in weights.items() if ".layers." not in key}
        gguf_form.write(folder / "hf", shared | head, settings, folder / "split" / "mtp-model.gguf")
    return folder


def split(name):
    """The folder in which a head of either kind lies beside its model."""
    return (qwen(name) if name in QWENS else assistant(name)) / "split"


def add_head(folder):
    """Give a head to the Qwen3.5 with a vision tower that a SafeTensors folder holds."""
    weights = needs.module("safetensors.numpy").load_file(folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_bytes())["text_config"]
    text = {name: values for name, values in weights.items() if "visual" not in name}
    checkpoints.write_safetensors(weights | _qwen_head(config, text), folder / "model.safetensors")


def _assistant_config(model, is_clustered):
    text = model | {
        "hidden_size": 32,
        "num_hidden_layers": 3,
        "num_kv_shared_layers": 3,
        "layer_types": ["sliding_attention", "sliding_attention", "full_attention"],
        "hidden_size_per_layer_input": 0,
        "vocab_size_per_layer_input": 0,
        "use_double_wide_mlp": False,
    }
    return {
        "architectures": ["Gemma4AssistantForCausalLM"],
        "model_type": "gemma4_assistant",
        "backbone_hidden_size": model["hidden_size"],
        "use_ordered_embeddings": is_clustered,
        "num_centroids": N_CLUSTERS,
        "centroid_intermediate_top_k": N_CHOSEN,
        "text_config": text,
    }


def _assistant_weights(config):
    text, model_width = config["text_config"], config["backbone_hidden_size"]
    width, size, n_vocab = text["hidden_size"], text["intermediate_size"], text["vocab_size"]
    shapes = {"model.embed_tokens": (n_vocab, width), "model.norm": (width,)}
    shapes |= {"pre_projection": (width, 2 * model_width), "post_projection": (model_width, width)}
    if config["use_ordered_embeddings"]:
        shapes["masked_embedding.centroids"] = (N_CLUSTERS, width)
    for i, kind in enumerate(text["layer_types"]):
        head_dim = text["global_head_dim" if kind == "full_attention" else "head_dim"]
        queries = text["num_attention_heads"] * head_dim
        layer = {"self_attn.q_proj": (queries, width), "self_attn.o_proj": (width, queries)}
        layer |= {"mlp.gate_proj": (size, width), "mlp.up_proj": (size, width)}
        layer |= {"mlp.down_proj": (width, size), "self_attn.q_norm": (head_dim,)}
        for norm in ("input", "post_attention", "pre_feedforward", "post_feedforward"):
            layer[f"{norm}_layernorm"] = (width,)
        shapes |= {f"model.layers.{i}.{name}": shape for name, shape in layer.items()}
    shapes = {f"{name}.weight": shape for name, shape in shapes.items()}
    shapes |= {f"model.layers.{i}.layer_scalar": (1,) for i in range(text["num_hidden_layers"])}
    weights = {
        n: np.float32(random_tensor("gemma4_assistant", n, s, 2.5)) for n, s in shapes.items()
    }
    if config["use_ordered_embeddings"]:
        weights["masked_embedding.token_ordering"] = generator("ordering").permutation(n_vocab)
    return weights


@cache
def assistant(name):
    """A folder with the tiny Gemma 4's assistant in `hf/`, and with both as GGUFs in `split/`."""
    folder, defined = tiny.scratch(name), tiny.definition("gemma4")
    config = _assistant_config(defined["config"], ASSISTANTS[name])
    weights = _assistant_weights(config)
    shutil.copytree(tiny.model("gemma4", "hf"), folder / "hf")
    (folder / "hf" / "config.json").write_text(json.dumps(config))
    checkpoints.write_safetensors(weights, folder / "hf" / "model.safetensors")

    own = {"block_count": 3, "nextn_predict_layers": 3, "attention.shared_kv_layers": 3}
    own |= {"embedding_length": 32, "embedding_length_out": config["backbone_hidden_size"]}
    own |= {"feed_forward_length": 64, "embedding_length_per_layer_input": 0}
    own |= {"attention.sliding_window_pattern": [True, True, False], "centroid_top_k": N_CHOSEN}
    settings = defined["gguf"] | {f"gemma4.{key}": value for key, value in own.items()}
    settings = {key.replace("gemma4.", "gemma4-assistant."): v for key, v in settings.items()}
    settings["general.architecture"] = "gemma4-assistant"
    (folder / "split").mkdir()
    shutil.copy(tiny.model("gemma4", "model.gguf"), folder / "split")
    path = folder / "split" / "mtp-model.gguf"
    parts = {f"{part}_projection": f"nextn.{part}_projection" for part in ("pre", "post")}
    parts |= {"masked_embedding.token_": "masked_embd_", "masked_embedding.": "masked_embd_"}
    gguf_form.write(tiny.model("gemma4", "hf"), _renamed(weights, parts), settings, path)
    return folder
