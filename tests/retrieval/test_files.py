"""The files of embedders and rerankers: damaged, refused, or from llama.cpp's converter."""

import json
from dataclasses import replace

import numpy as np
import pytest

import skainet
from skainet.architectures import describe, to_gguf
from skainet.formats import Checkpoint, open_checkpoint
from skainet.formats.vocabulary import from_gguf
from tiny import checkpoints, retrievers, variants

MODEL_FILE = "config_sentence_transformers.json"
DENSE = {"in_features": 64, "out_features": 8, "bias": False}


def modules(*kinds):
    return [
        {"type": f"sentence_transformers.models.{kind}", "path": f"{index}_{kind}" if index else ""}
        for index, kind in enumerate(["Transformer", *kinds])
    ]


@pytest.fixture
def folder(tmp_path):
    """A BERT with a Dense stage."""
    variants.write("bert", tmp_path)
    files = {
        "modules.json": modules("Pooling", "Dense"),
        "1_Pooling/config.json": {"pooling_mode": "mean"},
        "2_Dense/config.json": DENSE,
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(json.dumps(content))
    weights = {"linear.weight": np.ones((8, 64), np.float32)}
    checkpoints.write_safetensors(weights, tmp_path / "2_Dense/model.safetensors")
    assert describe(open_checkpoint(tmp_path)).graph(8).results["vector"].width == 8
    return tmp_path


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("2_Dense/model.safetensors", None, "lacks the tensor .*2_Dense/linear.weight"),
        ("1_Pooling/config.json", None, "1_Pooling, which lacks config.json"),
        ("2_Dense/config.json", DENSE | {"bias": True}, "lacks the tensor .*linear.bias"),
        ("2_Dense/config.json", DENSE | {"out_features": 9}, "has the shape"),
        ("2_Dense/config.json", DENSE | {"activation_function": "torch.nn.ELU"}, "ELU"),
        ("2_Dense/config.json", DENSE | {"module_input_name": "token_embeddings"}, "token_emb"),
        ("modules.json", modules("Dropout", "Dense"), "Pooling must come first"),
        ("modules.json", modules("Pooling", "Router"), "Router"),
        (MODEL_FILE, {"default_prompt_name": "title"}, "title"),
        (MODEL_FILE, {"prompts": {"query": 3}}, "a text"),
        (MODEL_FILE, {"model_type": "SparseEncoder"}, "SparseEncoder"),
        (MODEL_FILE, {"model_type": "CrossEncoder"}, "8 labels"),
    ],
)
def test_what_would_give_other_vectors_is_refused(folder, name, content, cause):
    (folder / name).unlink(missing_ok=True)
    if content:
        (folder / name).write_text(json.dumps(content))
    with pytest.raises((skainet.ModelFileError, skainet.UnsupportedModelError), match=cause):
        describe(open_checkpoint(folder))


def as_llama_cpp_writes(folder):
    """A converted reranker without the keys that that converter does not write."""
    name, keys, tensors = to_gguf(open_checkpoint(folder))
    keys = {
        k: v
        for k, v in keys.items()
        if k not in (f"{name}.pooling_type", f"{name}.score_activation")
    }
    return Checkpoint(folder, "gguf", "gguf", name, keys, tensors, dict)


def test_a_bert_reranker_is_known_by_its_classifier_but_needs_its_pooler(tmp_path):
    retrievers.body(tmp_path, "bert", retrievers.CLASSIFIER, num_labels=1)
    whole = as_llama_cpp_writes(tmp_path)
    assert describe(whole).task == "rerank"
    kept = {k: v for k, v in whole.tensors.items() if k not in ("cls.weight", "cls.bias")}
    with pytest.raises(skainet.UnsupportedModelError, match="not the pooler"):
        describe(replace(whole, tensors=kept))


def test_modernberts_epsilon_under_the_key_of_an_rms_norm(tmp_path):
    retrievers.body(tmp_path, "modernbert", retrievers.CLASSIFIER, num_labels=1, norm_eps=0.25)
    whole = as_llama_cpp_writes(tmp_path)
    keys = {k.replace("norm_epsilon", "norm_rms_epsilon"): v for k, v in whole.config.items()}
    nodes = describe(replace(whole, config=keys)).graph(8).nodes
    assert {node.op.eps for node in nodes if node.op.kind == "norm"} == {0.25}


def test_sentencepiece_written_as_wordpiece_is_refused():
    keys = {"model": "bert", "tokens": [f"▁{'▁' * (n % 2)}w{n}" for n in range(200)]}
    with pytest.raises(skainet.UnsupportedModelError, match="took for WordPiece"):
        from_gguf({f"tokenizer.ggml.{key}": value for key, value in keys.items()})
