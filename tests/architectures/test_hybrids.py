"""Granite, Nemotron-H, LFM2 MoE and LFM3: other spellings, conversion, and what is refused."""

from dataclasses import replace

import pytest

from skainet.architectures import describe, to_gguf
from skainet.errors import ModelFileError, UnsupportedModelError
from skainet.formats import open_checkpoint
from tiny import variants
from tiny.variants import IDS


@pytest.mark.parametrize(
    ("variant", "architecture"),
    [
        ("granite 4-H", "granitehybrid"),
        ("granite 4 without mamba", "granite"),
        ("nemotron-h", "nemotron_h"),
        ("nemotron-h experts", "nemotron_h_moe"),
    ],
)
def test_conversion_names_the_architecture_by_its_layers(variant, architecture, tmp_path):
    variants.write(variant, tmp_path)
    assert to_gguf(open_checkpoint(tmp_path))[0] == architecture


def test_conversion_gives_the_shapes_that_llama_cpp_loads(tmp_path):
    variants.write("granite 4-H experts", tmp_path)
    tensors = to_gguf(open_checkpoint(tmp_path))[2]
    expected = {
        "ssm_a": (8, 1),
        "ssm_d": (8, 1),
        "ssm_norm.weight": (2, 64),
        "ssm_conv1d.weight": (192, 4),
        "ffn_gate_exps.weight": (4, 32, 64),
        "ffn_up_shexp.weight": (64, 64),
    }
    assert {role: tensors[f"blk.0.{role}"].shape for role in expected} == expected


@pytest.mark.parametrize(
    ("variant", "keys"),
    [
        ("granite 4-H", {"feed_forward_length": 96, "expert_shared_feed_forward_length": 64}),
        ("nemotron-h", {"feed_forward_length": [0] * 5, "rope.dimension_count": 16}),
        (
            "nemotron-h experts",
            dict.fromkeys(
                ["expert_gating_func", "hidden_activation", "attention.layer_norm_rms_epsilon"]
            ),
        ),
    ],
)
def test_the_keys_of_llama_cpps_converter(variant, keys, tmp_path, error_of, as_gguf):
    """A key that is None is one that it leaves out."""
    expected = variants.write(variant, tmp_path)
    converted = as_gguf(open_checkpoint(tmp_path))
    config = converted.config | {f"{converted.architecture}.{k}": v for k, v in keys.items()}
    config = {key: value for key, value in config.items() if value is not None}
    assert error_of(replace(converted, config=config), IDS, expected) < 0.005


@pytest.mark.parametrize(
    ("variant", "saved", "other"),
    [
        ("granite experts", "input_linear.weight", "experts.gate_up_proj"),
        ("granite experts", "router.layer.", "router."),
        ("nemotron-h experts", "backbone.", "model."),
        ("lfm3", "self_attn.gate_proj", "self_attn.g_proj"),
    ],
)
def test_transformers_newer_names(variant, saved, other, tmp_path, error_of):
    expected = variants.write(variant, tmp_path)
    checkpoint = open_checkpoint(tmp_path)
    tensors = {name.replace(saved, other): each for name, each in checkpoint.tensors.items()}
    assert tensors.keys() != checkpoint.tensors.keys()
    assert error_of(replace(checkpoint, tensors=tensors), IDS, expected) < 0.005


@pytest.mark.parametrize(
    ("settings", "error", "cause"),
    [
        ({"time_step_limit": [0.0, 0.1]}, UnsupportedModelError, "time_step_limit"),
        ({"n_group": 2}, UnsupportedModelError, "a few groups"),
        ({"mamba_hidden_act": "gelu"}, UnsupportedModelError, "mamba_hidden_act"),
        ({"n_groups": 5}, ModelFileError, "12 Mamba heads, which its 5 groups"),
    ],
)
def test_settings_that_would_give_wrong_results_are_refused(settings, error, cause, tmp_path):
    variants.write("nemotron-h experts", tmp_path)
    checkpoint = open_checkpoint(tmp_path)
    with pytest.raises(error, match=cause):
        describe(replace(checkpoint, config=checkpoint.config | settings))
