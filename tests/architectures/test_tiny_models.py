from dataclasses import replace

import numpy as np
import pytest

import needs
import tiny
from skainet.architectures import describe, to_gguf
from skainet.architectures.mixtures import recode_at_load
from skainet.backends import bind, registry
from skainet.errors import ArgumentError
from skainet.formats import open_checkpoint
from skainet.graph import ops
from skainet.tensors import PackedTensor

both_formats = pytest.mark.parametrize("file", ["hf", "model.gguf"])


def expectation(folder):
    with np.load(folder / "expected.npz") as arrays:
        return arrays["ids"], arrays["logits"]


def matrices(graph):
    kinds = ops.Matmul | ops.ExpertMatmul | ops.Embed
    held = (node.op.tensors for node in graph.nodes if isinstance(node.op, kinds))
    return [tensor for tensors in held for tensor in tensors if len(tensor.shape) == 2]


@both_formats
def test_logits_match_transformers(tiny, file, backend, error_of):
    assert error_of(open_checkpoint(tiny / file), *expectation(tiny), backend) < 0.01


def test_files_of_other_tools_match_transformers(converted_by_llama_cpp, error_of):
    for file in "hf", "model.gguf":
        checkpoint = open_checkpoint(converted_by_llama_cpp / file)
        assert error_of(checkpoint, *expectation(converted_by_llama_cpp)) < 0.01


@pytest.mark.parametrize(
    ("model", "fused", "parts"),
    [
        ("qwen2", "attn_qkv", ["attn_q", "attn_k", "attn_v"]),
        ("qwen35", "attn_qkv_gate", ["attn_qkv", "attn_gate"]),
        ("qwen35", "ssm_beta_alpha", ["ssm_beta", "ssm_alpha"]),
        ("qwen3-moe", "ffn_gate_up_exps", ["ffn_gate_exps", "ffn_up_exps"]),
    ],
)
def test_a_gguf_may_fuse_matrices(model, fused, parts, backend, error_of):
    folder = tiny.model(model)
    checkpoint = open_checkpoint(folder / "model.gguf")
    tensors = dict(checkpoint.tensors)
    firsts = [name for name in tensors if f".{parts[0]}." in name]
    for name in firsts:
        pieces = [tensors.pop(name.replace(parts[0], part)).decode() for part in parts]
        whole = np.concatenate(pieces, axis=1 if "exps" in fused else 0)
        tensors[name.replace(parts[0], fused)] = PackedTensor.from_array(whole)
    assert firsts
    assert error_of(replace(checkpoint, tensors=tensors), *expectation(folder), backend) < 0.01


@both_formats
def test_matrices_stay_mapped(tiny, file):
    graph = describe(open_checkpoint(tiny / file)).graph(48)
    assert {matrix.adapter for matrix in matrices(graph)} == {None}


@both_formats
def test_describing_and_planning_a_conversion_read_nothing(tiny, file):
    def refuse():
        raise AssertionError("a tensor was read")

    checkpoint = open_checkpoint(tiny / file)
    sealed = {name: replace(tensor, read=refuse) for name, tensor in checkpoint.tensors.items()}
    checkpoint = replace(checkpoint, tensors=sealed)
    assert describe(checkpoint, "Q8_0").graph(1 << 20).nodes
    assert to_gguf(checkpoint, recode_at_load("Q8_0", 1))[2]


@both_formats
def test_layers_share_their_ropes(tiny, file):
    graph = describe(open_checkpoint(tiny / file)).graph(48)
    ropes = {node.op for node in graph.nodes if isinstance(node.op, ops.Rope)}
    assert len(ropes) == (2 if tiny.name in ("gemma3", "gemma4") else 1)


@both_formats
def test_quantised_models_run_wholly_on_native(tiny, file, error_of):
    if "native" not in registry().available_names():
        needs.missing("the backend native")
    checkpoint = open_checkpoint(tiny / file)
    graph = describe(checkpoint, "Q8_0").graph(48)
    assert {provider.name for provider in bind(graph, "native")} == {"native"}
    # Random weights and sharp attention make these models far more sensitive than trained ones.
    assert error_of(checkpoint, *expectation(tiny), "native", "Q8_0") < 0.2


def test_quantising_leaves_only_routers_alone(tiny):
    graph = describe(open_checkpoint(tiny / "model.gguf"), "q4_0").graph(48)
    for matrix in matrices(graph):
        assert matrix.encoding.name == ("F32" if "ffn_gate_inp" in matrix.name else "Q4_0")


def test_a_tied_head_is_quantised_once():
    checkpoint = open_checkpoint(tiny.model("llama3", "hf"))
    table, *_, head = matrices(describe(checkpoint, "Q8_0").graph(48))
    assert head is table


@pytest.mark.parametrize("quantize", ["IQ2_XS", "Q4_K_XL", "", 8])
def test_an_encoding_that_cannot_be_written_is_refused(quantize):
    checkpoint = open_checkpoint(tiny.model("llama", "hf"))
    with pytest.raises(ArgumentError, match=r"Cannot quantize.*Q8_0"):
        describe(checkpoint, quantize)


def test_conversion_gives_the_tensors_of_llama_cpps_converter(tiny):
    reference = open_checkpoint(tiny / "model.gguf")
    name, _, tensors = to_gguf(open_checkpoint(tiny / "hf"))
    assert name == reference.architecture
    expected = {name: tensor.decode() for name, tensor in reference.tensors.items()}
    for name in [name for name in tensors if "gate_up_exps" in name]:  # GGUF allows either form
        halves = [expected.pop(name.replace("gate_up", half)) for half in ("gate", "up")]
        expected[name] = np.concatenate(halves, axis=1)
    assert tensors.keys() == expected.keys()
    for name, tensor in tensors.items():
        np.testing.assert_allclose(tensor.decode(), expected[name], rtol=1e-5, err_msg=name)


def test_conversion_gives_the_settings_of_llama_cpps_converter(tiny):
    reference = open_checkpoint(tiny / "model.gguf")
    name, metadata, _ = to_gguf(open_checkpoint(tiny / "hf"))
    keys = {key for key in reference.config if key.startswith(f"{name}.")}
    assert keys - metadata.keys() <= {"phi3.rope.scaling.original_context_length"}
    for key in keys & metadata.keys():
        ours = metadata[key] if isinstance(metadata[key], str) else np.float32(metadata[key])
        assert np.all(ours == reference.config[key]), key


@both_formats
def test_a_converted_model_keeps_its_logits(tiny, file, as_gguf, error_of):
    converted = as_gguf(open_checkpoint(tiny / file), "F16")
    assert converted.tensors["token_embd.weight"].encoding.name == "F16"
    assert converted.tensors["blk.0.attn_norm.weight"].encoding.name == "F32"
    assert error_of(converted, *expectation(tiny)) < 0.01
