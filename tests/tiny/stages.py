"""An embedder and a reranker in sentence-transformers' layout, written by hand, without torch."""

import shutil
import string

import numpy as np

import tiny
from formats.samples import write_json
from tiny import variants
from tiny.checkpoints import write_safetensors
from tiny.retrievers import PAIR_TEMPLATE

WIDTH, DEFAULT_WIDTH = 32, 20
"""Of the embedder's vectors: in full, and as its `truncate_dim` cuts them."""
OTHER_SETTINGS = {
    "pooling_mode": ["max", "weightedmean"],
    "pooling_mode_lasttoken": True,
    "use_residual": True,
    "module_output_name": "scores",
    "model_type": "CrossEncoder",
    "activation_fn": "torch.nn.Tanh",
    "transformer_task": "text-generation",
    "modality_config": {"message": {"format": "structured"}},
    "processing_kwargs": {"text": {"max_length": 9}},
}
"""What these files may have too."""
_LETTERS = string.ascii_lowercase + ".?"


def write_wordpiece(folder):
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *_LETTERS]
    write_json(folder / "tokenizer_config.json", {"do_lower_case": True, "unk_token": "[UNK]"})
    tokens += [f"##{letter}" for letter in _LETTERS]
    (folder / "vocab.txt").write_text("".join(f"{token}\n" for token in tokens))


def write_unigram(folder):
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "▁", "ll", *_LETTERS]
    spaces = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"}
    squeeze = {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "}
    definition = {
        "added_tokens": [{"id": n, "content": pieces[n], "special": True} for n in range(4)],
        "normalizer": {"type": "Sequence", "normalizers": [{"type": "NFKC"}, squeeze]},
        "pre_tokenizer": spaces,
        "post_processor": {"type": "RobertaProcessing", "cls": ["<s>", 0], "sep": ["</s>", 2]},
        "decoder": spaces,
        "model": {"type": "Unigram", "unk_id": 3, "vocab": [[piece, -1.0] for piece in pieces]},
    }
    write_json(folder / "tokenizer.json", definition)


def _write_modules(folder, configs, settings):
    """`configs` has that of each kind of stage, in their order."""
    paths = {"Transformer": ""} | {kind: f"{n}_{kind}" for n, kind in enumerate(configs, 1)}
    modules = [{"path": p, "type": f"sentence_transformers.models.{k}"} for k, p in paths.items()]
    write_json(folder / "modules.json", modules)
    write_json(folder / "config_sentence_transformers.json", settings)
    write_json(folder / "sentence_bert_config.json", {"max_seq_length": 99, "do_lower_case": False})
    for kind, config in configs.items():
        write_json(folder / paths[kind] / "config.json", config)


def embedder(folder):
    write_wordpiece(folder)
    variants.write("bert", folder)
    configs = {
        "Pooling": {"pooling_mode_mean_tokens": True, "include_prompt": False},
        "Dense": {"in_features": 64, "out_features": WIDTH, "activation_function": "torch.nn.Tanh"},
        "Normalize": {},
    }
    prompts = {"prompts": {"query": "q. "}, "default_prompt_name": "query"}
    _write_modules(folder, configs, prompts | {"truncate_dim": DEFAULT_WIDTH})
    values = np.random.default_rng(0).normal(0, 0.1, (WIDTH, 65)).astype(np.float32)
    weights = {"linear.weight": values[:, 1:], "linear.bias": values[:, 0]}
    write_safetensors(weights, folder / "2_Dense" / "model.safetensors")
    return folder


def reranker(folder):
    shutil.copytree(tiny.model("qwen3", "hf"), folder)
    (folder / "chat_template.jinja").write_text(PAIR_TEMPLATE)
    configs = {"LogitScore": {"true_token_id": 7, "false_token_id": 8}}
    _write_modules(folder, configs, {"model_type": "CrossEncoder", "prompts": {"law": "By law"}})
    return folder
