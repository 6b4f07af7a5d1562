"""What published checkpoints have and the tiny models lack, against transformers' results."""

from dataclasses import replace

import numpy as np
import pytest

import needs
import tiny
from skainet.architectures import Pooling, describe, to_gguf
from skainet.errors import UnsupportedModelError
from skainet.formats import open_checkpoint
from skainet.tensors import PackedTensor
from tiny import variants
from tiny.variants import DECODER, DECODERS, ENCODERS, IDS, MULTIMODAL

NOT_CONVERTIBLE = {
    "gemma2 without caps",
    "qwen3 experts in some layers",
    "qwen3.5 with wider values",
    "qwen3-next with a dense layer",
    "lfm2 with biases",
    "lfm2 experts without a bias",
    "lfm3 without gates or later norms",
    "nemotron-h with biases",
}


def with_tensors(checkpoint, *names):
    extra = {name: PackedTensor.from_array(np.zeros((2, 2)), name) for name in names}
    return replace(checkpoint, tensors={**checkpoint.tensors, **extra})


def tiny_model(name, file):
    return open_checkpoint(tiny.model(name, file))


def attention_scales(checkpoint):
    nodes = describe(checkpoint).graph(8).nodes
    return {node.op.scale for node in nodes if node.op.kind == "attention"}


@pytest.mark.parametrize("variant", DECODERS)
def test_variant(variant, tmp_path, backend, error_of, as_gguf):
    _, settings = DECODERS[variant]
    expected = variants.write(variant, tmp_path)
    saved = open_checkpoint(tmp_path)
    # The spelling that the variant was given in is the older one, and leaves defaults out.
    as_given = replace(saved, config=DECODER | settings)
    assert error_of(saved, IDS, expected, backend) < 0.005
    assert error_of(as_given, IDS, expected, backend) < 0.005
    if variant in NOT_CONVERTIBLE:
        with pytest.raises(UnsupportedModelError, match="GGUF has no place for"):
            to_gguf(saved)
    else:
        assert error_of(as_gguf(saved), IDS, expected, backend) < 0.005


@pytest.mark.parametrize("model_type", MULTIMODAL)
def test_the_text_part_of_a_multimodal_model(model_type, tmp_path, error_of, as_gguf):
    settings = MULTIMODAL[model_type]
    expected = variants.write(f"multimodal {model_type}", tmp_path)
    saved = with_tensors(open_checkpoint(tmp_path), "mtp.fc.weight")
    assert any("vis" in name for name in saved.tensors)
    for checkpoint in (saved, replace(saved, config=settings), as_gguf(saved)):
        assert error_of(checkpoint, IDS, expected) < 0.005


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_sixteen_bit_weights(dtype, tmp_path, backend, error_of, as_gguf):
    expected = variants.write(dtype, tmp_path)
    saved = open_checkpoint(tmp_path)
    # For BF16 weights, native may round the activations to BF16's eight bits as well.
    tolerance = 0.03 if (dtype, backend) == ("bfloat16", "native") else 0.005
    for checkpoint in (saved, as_gguf(saved)):
        assert error_of(checkpoint, IDS, expected, backend) < tolerance


def test_rows_that_are_not_whole_blocks_stay_unquantised(tmp_path, error_of, as_gguf):
    expected = variants.write("rows of 80", tmp_path)
    tensors = as_gguf(open_checkpoint(tmp_path), "Q8_0").tensors
    assert tensors["blk.0.ffn_down.weight"].encoding.name == "F32"
    assert tensors["blk.0.ffn_up.weight"].encoding.name == "Q8_0"
    assert error_of(open_checkpoint(tmp_path), IDS, expected, quantize="Q8_0") < 0.05


def test_longrope_defaults_to_its_original_context(tmp_path, as_gguf):
    variants.write("phi3 within longrope's original context", tmp_path)
    for checkpoint in (open_checkpoint(tmp_path), as_gguf(open_checkpoint(tmp_path))):
        model = describe(checkpoint)
        assert (model.default_context, model.trained_context) == (64, 512)


def test_yarn_extends_the_context_that_a_config_states():
    checkpoint = tiny_model("qwen3-yarn", "hf")
    config = {**checkpoint.config, "max_position_embeddings": 1024}
    assert describe(replace(checkpoint, config=config)).trained_context == 4096


def test_ollamas_name_for_the_scales_of_gemmas_experts(tmp_path, error_of, as_gguf):
    expected = variants.write("gemma4 with experts and K = V", tmp_path)
    converted = as_gguf(open_checkpoint(tmp_path))
    names = "ffn_down_exps.scale", "ffn_gate_inp.per_expert_scale"
    tensors = {name.replace(*names): tensor for name, tensor in converted.tensors.items()}
    assert error_of(replace(converted, tensors=tensors), IDS, expected) < 0.005


def test_stored_rotary_tables_and_a_copy_of_a_tied_head_are_skipped():
    extras = "lm_head.weight", "model.layers.0.self_attn.rotary_emb.inv_freq"
    graph = describe(with_tensors(tiny_model("llama3", "hf"), *extras)).graph(8)
    assert not {tensor.name for tensor in graph.tensors} & set(extras)


def test_prediction_layers_of_a_gguf_are_skipped():
    plain = tiny_model("qwen35-moe", "model.gguf")
    n_layers = plain.config["qwen35moe.block_count"]
    recurrent = [*plain.config["qwen35moe.attention.recurrent_layers"], False]
    config = {
        **plain.config,
        "qwen35moe.block_count": n_layers + 1,
        "qwen35moe.nextn_predict_layers": 1,
        "qwen35moe.attention.recurrent_layers": np.array(recurrent),
    }
    extended = with_tensors(replace(plain, config=config), f"blk.{n_layers}.nextn.eh_proj.weight")
    assert len(describe(extended).graph(8).nodes) == len(describe(plain).graph(8).nodes)


@pytest.mark.parametrize("name", ["gemma2", "gemma3"])
def test_a_27b_gemma_gguf_is_known_by_its_depth(name, tmp_path, as_gguf):
    variants.write(f"{name} as deep as 27B", tmp_path)
    converted = as_gguf(open_checkpoint(tmp_path))
    published = {k: v for k, v in converted.config.items() if not k.endswith("attention.scale")}
    assert attention_scales(replace(converted, config=published)) == {16**-0.5}


@pytest.mark.parametrize("model_type", ENCODERS)
def test_encoders(model_type, tmp_path, backend, error_of, as_gguf):
    expected = variants.write(model_type, tmp_path)
    saved = open_checkpoint(tmp_path)
    for checkpoint in (saved, as_gguf(saved)):
        assert error_of(checkpoint, IDS, expected, backend) < 0.005
        assert describe(checkpoint).pooling == Pooling("mean", normalize=False)
        assert len(describe(checkpoint).graph(8).caches) == 1


@pytest.mark.parametrize(
    "pooling",
    [{"pooling_mode": "cls"}, {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}],
)
def test_an_encoder_pools_as_its_files_say(pooling, tmp_path, as_gguf):
    variants.write("bert with a head", tmp_path)
    stages = ["Transformer", "Pooling", "Normalize"]
    side_files = {
        "1_Pooling/config.json": pooling,
        "modules.json": [{"type": f"sentence_transformers.models.{name}"} for name in stages],
        "sentence_bert_config.json": {"max_seq_length": 100},
    }
    saved = replace(open_checkpoint(tmp_path), side_files=side_files)
    for model in (describe(saved), describe(as_gguf(saved))):
        assert model.pooling == Pooling("cls", normalize=True)
        assert (model.default_context, model.trained_context) == (100, 512)


@pytest.mark.parametrize(
    ("side_files", "cause"),
    [
        ({"modules.json": [{"type": "sentence_transformers.models.Dense"}]}, "Dense"),
        ({"modules.json": [{"type": "sentence_transformers.models.LSTM"}]}, "LSTM"),
        ({"modules.json": [{"type": "mine.Pooling"}]}, "mine.Pooling"),
        ({"1_Pooling/config.json": {"pooling_mode": "median"}}, "median"),
    ],
)
def test_an_encoder_with_other_stages_is_refused(side_files, cause, tmp_path):
    variants.write("bert", tmp_path)
    with pytest.raises(UnsupportedModelError, match=cause):
        describe(replace(open_checkpoint(tmp_path), side_files=side_files))


def test_the_real_minilm(backend, error_of, as_gguf):
    torch, transformers = needs.module("torch"), needs.module("transformers")
    checkpoint = open_checkpoint("sentence-transformers/all-MiniLM-L6-v2")
    ids = transformers.AutoTokenizer.from_pretrained(checkpoint.path).encode("Rivers run down.")
    with torch.no_grad():
        reference = transformers.AutoModel.from_pretrained(checkpoint.path)
        expected = reference(torch.tensor([ids]))[0][0].numpy()
    for each in (checkpoint, as_gguf(checkpoint)):
        assert error_of(each, ids, expected, backend) < 0.002
        assert describe(each).pooling == Pooling("mean", normalize=True)
        assert describe(each).default_context == 256
