"""A checkpoint whose settings and tensors disagree is refused with a sentence that says where."""

import re
from dataclasses import replace

import numpy as np
import pytest

import tiny
from skainet.architectures import describe
from skainet.errors import ModelFileError, UnsupportedModelError
from skainet.formats import open_checkpoint
from skainet.tensors import PackedTensor

both_formats = pytest.mark.parametrize("file", ["hf", "model.gguf"])

ODD_VALUES = [
    None,
    0,
    -1,
    3,
    2**31 - 1,
    2**70,
    1e-300,
    float("nan"),
    "x",
    True,
    [],
    [[1]],
    {"a": 1},
]


def changed(name, file, changes):
    checkpoint = open_checkpoint(tiny.model(name, file))
    return replace(checkpoint, config={**checkpoint.config, **changes})


def one_of_each_role(checkpoint):
    return {re.sub(r"\d+\.", "", name): name for name in sorted(checkpoint.tensors)[::-1]}.values()


def alterations(table):
    """Copies of a table of settings, each with one odd value somewhere inside."""
    for key, value in table.items():
        inner = alterations(value) if isinstance(value, dict) else []
        yield from ({**table, key: odd} for odd in [*ODD_VALUES, *inner])


@both_formats
def test_a_missing_tensor_is_named(tiny, file):
    checkpoint = open_checkpoint(tiny / file)
    for name in one_of_each_role(checkpoint):
        # A GGUF says that it has an untied head, or llama3's scaling, only by holding the tensor.
        if name != "output.weight" and (tiny.name, name) != ("llama3", "rope_freqs.weight"):
            rest = {key: tensor for key, tensor in checkpoint.tensors.items() if key != name}
            with pytest.raises(ModelFileError, match=f"lacks the tensor {re.escape(name)}\\.$"):
                describe(replace(checkpoint, tensors=rest))


@pytest.mark.parametrize(
    ("model", "name"), [("llama", "output.weight"), ("llama3", "rope_freqs.weight")]
)
def test_a_converted_model_knows_its_optional_tensors(model, name, as_gguf):
    converted = as_gguf(changed(model, "hf", {}))
    del converted.tensors[name]
    with pytest.raises(ModelFileError, match=f"lacks the tensor {name}"):
        describe(converted)


@both_formats
def test_a_misshapen_tensor_is_named(tiny, file):
    checkpoint = open_checkpoint(tiny / file)
    for name in one_of_each_role(checkpoint):
        tensor = checkpoint.tensors[name]
        wider = replace(tensor, shape=(*tensor.shape[:-1], tensor.shape[-1] + 32))
        with pytest.raises(ModelFileError, match=f"{re.escape(name)} .* has the shape"):
            describe(replace(checkpoint, tensors={**checkpoint.tensors, name: wider}))


@both_formats
def test_an_extra_tensor_is_named(tiny, file):
    checkpoint = open_checkpoint(tiny / file)
    tensors = {**checkpoint.tensors, "blk.0.odd\x1b[0m": PackedTensor.from_array(np.ones(2))}
    with pytest.raises(ModelFileError, match=re.escape(r"holds the tensor 'blk.0.odd\x1b[0m'")):
        describe(replace(checkpoint, tensors=tensors))


@both_formats
def test_no_value_of_any_setting_gives_another_kind_of_error(tiny, file):
    checkpoint = open_checkpoint(tiny / file)
    own = (key for key in checkpoint.config if not key.startswith(("tokenizer.", "general.")))
    messages = []
    for config in alterations({key: checkpoint.config[key] for key in own}):
        try:
            describe(replace(checkpoint, config=config))
        except ModelFileError as error:
            messages.append(str(error))
    assert len(messages) > 50
    assert all(str(tiny) in message and "\n" not in message for message in messages)


@pytest.mark.parametrize(
    ("file", "changes", "cause"),
    [
        ("hf", {"hidden_size": None}, "lacks the setting hidden_size"),
        ("hf", {"hidden_size": "96"}, "sets hidden_size to '96', but it must be a whole number"),
        ("hf", {"num_attention_heads": 0}, "sets num_attention_heads to 0"),
        ("hf", {"num_key_value_heads": 4}, "6 attention heads, which its 4 key-value heads do not"),
        ("hf", {"num_attention_heads": 10, "head_dim": None}, "96 hidden units, which its 10"),
        ("hf", {"num_hidden_layers": 10**9}, "num_hidden_layers to 1000000000.* 1 to 1024"),
        ("hf", {"num_hidden_layers": 4}, "lacks the tensor model.layers.3.input_layernorm"),
        ("hf", {"num_hidden_layers": 2}, "holds the tensor 'model.layers.2."),
        ("hf", {"tie_word_embeddings": False}, "lacks the tensor lm_head.weight"),
        ("hf", {"attention_bias": True}, "lacks the tensor model.layers.0.self_attn.q_proj.bias"),
        ("hf", {"rope_scaling": {"rope_type": "linear"}}, "lacks the setting rope_scaling.factor"),
        ("hf", {"rms_norm_eps": -1.0}, "rms_norm_eps to -1.0, but it must be a positive number"),
        ("model.gguf", {"llama.block_count": None}, "lacks the setting llama.block_count"),
        ("model.gguf", {"llama.block_count": 3.0}, "llama.block_count to 3.0"),
        ("model.gguf", {"llama.block_count": 2**32 - 1}, "llama.block_count to 4294967295"),
        ("model.gguf", {"llama.attention.head_count": 0}, "llama.attention.head_count to 0"),
        ("model.gguf", {"llama.attention.head_count_kv": 0}, "head_count_kv to 0"),
        ("model.gguf", {"llama.attention.head_count_kv": [2]}, "a list of 3 values"),
        ("model.gguf", {"llama.rope.dimension_count": 63}, "must be even"),
        ("model.gguf", {"llama.rope.scaling.type": "longrope"}, "lacks the tensor rope_factors"),
    ],
)
def test_a_faulty_setting_is_named(file, changes, cause):
    with pytest.raises(ModelFileError, match=cause):
        describe(changed("llama3", file, changes))


@pytest.mark.parametrize(
    ("file", "changes", "cause"),
    [
        ("hf", {"hidden_act": "relu7"}, "hidden_act to 'relu7', which is not supported"),
        ("hf", {"rope_scaling": {"type": "spiral"}}, "rope_scaling.type to 'spiral'.*yarn"),
        ("model.gguf", {"llama.rope.scaling.type": "spiral"}, "'spiral', which is not supported"),
        ("model.gguf", {"llama.attention.causal": False}, "attends in both directions"),
    ],
)
def test_an_unsupported_setting_is_named(file, changes, cause):
    with pytest.raises(UnsupportedModelError, match=cause):
        describe(changed("llama3", file, changes))


@both_formats
def test_an_unknown_architecture_is_named_beside_the_known_ones(file):
    with pytest.raises(UnsupportedModelError, match=r"'mamba', which is not supported.*gemma2"):
        describe(replace(changed("llama", file, {}), architecture="mamba"))
