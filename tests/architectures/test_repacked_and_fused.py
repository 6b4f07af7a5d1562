"""gpt-oss, Ministral 3 and Qwen3-Next in the other forms in which they are published."""

import json
import shutil
import weakref
from dataclasses import replace

import numpy as np
import pytest

import needs
import skainet
import tiny
from skainet.architectures import describe, to_gguf
from skainet.errors import ModelFileError
from skainet.formats import open_checkpoint
from skainet.tensors import F32, Encoding, PackedTensor, encoding_named
from tiny import variants
from tiny.variants import IDS

E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6], np.float32)


def packed_bytes(array):
    return PackedTensor("bytes", array.shape, Encoding("U8", 1, 1), lambda: array)


def in_mxfp4(checkpoint):
    """The checkpoint with random MXFP4 experts, and with their values as dense stacks."""
    rng, packed, dense = np.random.default_rng(0), {}, {}
    for name, tensor in checkpoint.tensors.items():
        if not name.endswith("_proj"):
            packed[name] = dense[name] = tensor
            continue
        count, columns, rows = tensor.shape
        codes = rng.integers(0, 256, (count, rows, columns // 32, 16), np.uint8)
        scales = rng.integers(120, 124, codes.shape[:3], np.uint8)
        packed |= {f"{name}_blocks": packed_bytes(codes), f"{name}_scales": packed_bytes(scales)}
        values = (
            E2M1[np.stack([codes & 15, codes >> 4], -1)] * 2 ** (scales - 127.0)[..., None, None]
        )
        dense[name] = PackedTensor.from_array(values.reshape(count, rows, -1).swapaxes(1, 2))
    return replace(checkpoint, tensors=packed), replace(checkpoint, tensors=dense)


def test_mxfp4_experts_keep_their_encoding_and_their_values(tmp_path):
    variants.write("gpt-oss", tmp_path)
    config = json.loads((tmp_path / "config.json").read_bytes())
    config["quantization_config"] = {"quant_method": "mxfp4"}
    (tmp_path / "config.json").write_text(json.dumps(config))
    packed, dense = (to_gguf(each)[2] for each in in_mxfp4(open_checkpoint(tmp_path)))
    assert packed.keys() == dense.keys()
    for name, tensor in packed.items():
        assert tensor.encoding.name == ("MXFP4" if name.endswith("exps.weight") else "F32")
        np.testing.assert_array_equal(tensor.decode(), dense[name].decode())


def test_mxfp4_without_its_scales_is_refused(tmp_path):
    variants.write("gpt-oss", tmp_path)
    packed, _ = in_mxfp4(open_checkpoint(tmp_path))
    del packed.tensors["model.layers.1.mlp.experts.down_proj_scales"]
    with pytest.raises(ModelFileError, match="lacks scales"):
        describe(packed)


def without(checkpoint, *keys):
    kept = {key: value for key, value in checkpoint.config.items() if not key.endswith(keys)}
    return replace(checkpoint, config=kept)


def frequencies(checkpoint):
    nodes = describe(checkpoint).graph(8).nodes
    return next(node.op.frequencies.decode() for node in nodes if node.op.kind == "rope")


def test_the_published_gguf_of_gpt_oss_leaves_keys_out(tmp_path, error_of, as_gguf):
    expected = variants.write("gpt-oss", tmp_path)
    keys = "yarn_truncate", "sliding_window_pattern", "swiglu_alpha", "swiglu_limit", "attn_factor"
    saved = open_checkpoint(tmp_path)
    published = without(as_gguf(saved), *keys)
    assert error_of(published, IDS, expected) < 0.002
    # YaRN's rounding hardly shows in so few positions.
    np.testing.assert_array_equal(frequencies(published), frequencies(saved))


@pytest.mark.parametrize(
    "keys",
    [
        {"attention.temperature_scale": 0.3, "rope.scaling.yarn_log_multiplier": 1.0},
        {"rope.scaling_beta": 0.3, "rope.scaling.mscale_all_dim": 1.0},
    ],
    ids=["llama.cpp", "Ollama"],
)
def test_other_converters_keys_for_ministral_3(keys, tmp_path, error_of, as_gguf):
    expected = variants.write("ministral 3", tmp_path)
    bare = without(as_gguf(open_checkpoint(tmp_path)), "attn_factor", "temperature_scale")
    config = bare.config | {f"mistral3.{key}": value for key, value in keys.items()}
    assert error_of(replace(bare, config=config), IDS, expected) < 0.005


def test_llama_cpps_converter_splits_qwen3_nexts_projection(tmp_path, backend, error_of, as_gguf):
    expected = variants.write("qwen3-next", tmp_path)
    converted = as_gguf(open_checkpoint(tmp_path))
    tensors = dict(converted.tensors)
    for blk in "blk.0", "blk.2":
        groups = tensors.pop(f"{blk}.ssm_in.weight").decode().reshape(2, -1, 64)
        *qkv, gate = (part.reshape(-1, 64) for part in np.split(groups, [16, 32, 80], axis=1))
        tensors[f"{blk}.attn_qkv.weight"] = PackedTensor.from_array(np.concatenate(qkv))
        tensors[f"{blk}.attn_gate.weight"] = PackedTensor.from_array(gate)
    assert error_of(replace(converted, tensors=tensors), IDS, expected, backend) < 0.005


HYBRIDS = "granite 4-H experts", "nemotron-h experts", "lfm2 experts", "lfm3"


@pytest.mark.parametrize("variant", ["gpt-oss", "ministral 3", "qwen3-next", *HYBRIDS])
def test_chunks_batches_and_the_cache_change_no_bit(variant, tmp_path):
    needs.module("skainet_backend_native")
    shutil.copytree(tiny.HERE / "vocabularies" / "qwen2", tmp_path / "hf")
    variants.write(variant, tmp_path / "hf")
    skainet.convert(tmp_path / "hf", tmp_path / "model.gguf")
    prompts = [np.resize(IDS, length).tolist() for length in (3, 70, 290, 291)]
    options = {"max_tokens": 8, "temperature": 0, "logprobs": 3, "ignore_eos": True}
    with skainet.load(tmp_path / "model.gguf", backend="native", context=512, threads=1) as model:
        alone = [model.clear_cache() or model.generate(each, **options) for each in prompts]
    with skainet.load(tmp_path / "model.gguf", backend="native", context=512, threads=3) as model:
        for _ in "cold", "cached":
            together = model.generate_batch(prompts, **options)
            assert [each.logprobs for each in together] == [each.logprobs for each in alone]
    assert together[-1].usage.cached_tokens


def test_quantising_repacked_experts_keeps_only_the_result():
    copies = []

    def read():
        copy = np.zeros((4, 128), np.uint8)
        copies.append(weakref.ref(copy))
        return copy

    quantised = PackedTensor("expert", (4, 32), F32, read, "transposed").encoded(
        encoding_named("Q8_0")
    )
    assert quantised.data.shape == (4, 34)
    assert [copy() for copy in copies] == [None]
