"""What published checkpoints have and the tiny models lack, against transformers itself."""

import json
from dataclasses import replace

import numpy as np
import pytest

import needs
from skainet.architectures import Pooling, describe, to_gguf
from skainet.errors import UnsupportedModelError
from skainet.formats import open_checkpoint
from skainet.tensors import PackedTensor

IDS = np.random.default_rng(0).integers(4, 90, 40, dtype=np.int32)
SIZES = {
    "vocab_size": 96,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "max_position_embeddings": 512,
    "pad_token_id": 1,
}
DECODER = SIZES | {"num_key_value_heads": 2, "bos_token_id": 2, "eos_token_id": 3}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
LOCAL_GLOBAL = ["sliding_attention", "full_attention"]
GEMMA = {"head_dim": 32, "sliding_window": 6, "query_pre_attn_scalar": 11}
GEMMA4 = {
    "head_dim": 16,
    "global_head_dim": 32,
    "sliding_window": 6,
    "num_hidden_layers": 4,
    "layer_types": LOCAL_GLOBAL * 2,
    "vocab_size_per_layer_input": 96,
    "hidden_size_per_layer_input": 0,
}
QWEN35 = {
    "head_dim": 32,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}
TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}


def longrope(original, n_pairs=8):
    factors = {
        "short_factor": np.linspace(1, 2, n_pairs).tolist(),
        "long_factor": np.linspace(2, 9, n_pairs).tolist(),
    }
    return {
        "original_max_position_embeddings": original,
        "rope_scaling": {"type": "longrope", **factors},
    }


VARIANTS = {
    "llama with biases": ("llama", {"attention_bias": True, "mlp_bias": True}),
    "llama with gelu": ("llama", {"hidden_act": "gelu"}),
    "llama with linear scaling": ("llama", {"rope_scaling": {"type": "linear", "factor": 3}}),
    "llama with dynamic scaling": ("llama", {"rope_scaling": {"type": "dynamic", "factor": 2.0}}),
    "mistral with a window": ("mistral", {"sliding_window": 7}),
    "ministral": (
        "ministral",
        {"head_dim": 16, "sliding_window": 7, "layer_types": [*LOCAL_GLOBAL, "full_attention"]},
    ),
    "mixtral": ("mixtral", {"num_local_experts": 4, "num_experts_per_tok": 2}),
    "smollm3 with other layers": (
        "smollm3",
        {"no_rope_layer_interval": 2, "use_sliding_window": True, "sliding_window": 5},
    ),
    "qwen2 with late windows": (
        "qwen2",
        {"use_sliding_window": True, "sliding_window": 7, "max_window_layers": 1},
    ),
    "qwen2 with its window off": ("qwen2", {"sliding_window": 7, "max_window_layers": 0}),
    "qwen3 with tuned yarn": (
        "qwen3",
        {"rope_scaling": YARN | {"attention_factor": 1.4, "beta_fast": 8, "truncate": False}},
    ),
    "qwen3 with yarn's mscale": (
        "qwen3",
        {"rope_scaling": YARN | {"mscale": 2.0, "mscale_all_dim": 0.5}},
    ),
    "qwen3 experts, shares not normalised": ("qwen3_moe", EXPERTS),
    "qwen3 experts in some layers": (
        "qwen3_moe",
        EXPERTS | {"num_hidden_layers": 4, "decoder_sparse_step": 2, "mlp_only_layers": [3]},
    ),
    "qwen3.5 with wider values": ("qwen3_5_text", QWEN35 | {"linear_value_head_dim": 32}),
    "qwen3.5 experts": (
        "qwen3_5_moe_text",
        QWEN35 | EXPERTS | {"shared_expert_intermediate_size": 32},
    ),
    "phi3 with a window": ("phi3", {"sliding_window": 7}),
    "phi3 within longrope's original context": ("phi3", longrope(64)),
    "phi3 beyond it": ("phi3", longrope(32)),
    "phi4 with partial rotary": ("phi3", longrope(64, 6) | {"partial_rotary_factor": 0.75}),
    "gemma2 with its own scale": ("gemma2", GEMMA | {"rope_theta": 500.0}),
    "gemma2 without caps": (
        "gemma2",
        GEMMA | {"attn_logit_softcapping": None, "final_logit_softcapping": None},
    ),
    "gemma3 with another pattern": (
        "gemma3_text",
        GEMMA | {"sliding_window_pattern": 2, "rope_scaling": {"rope_type": "linear", "factor": 8}},
    ),
    "gemma4 with experts and K = V": (
        "gemma4_text",
        GEMMA4
        | {"attention_k_eq_v": True, "num_global_key_value_heads": 1, "enable_moe_block": True}
        | {"num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 32},
    ),
    "lfm2 with biases": ("lfm2", {"conv_bias": True, "full_attn_idxs": [1]}),
    "lfm2 untied": (
        "lfm2",
        {"tie_word_embeddings": False, "block_auto_adjust_ff_dim": False, "full_attn_idxs": [0]},
    ),
}
NOT_CONVERTIBLE = {
    "gemma2 without caps",
    "qwen3 experts in some layers",
    "qwen3.5 with wider values",
    "lfm2 with biases",
}

MULTIMODAL = {
    "gemma3": {
        "text_config": DECODER | GEMMA | {"sliding_window_pattern": 2},
        "vision_config": TOWER | {"num_attention_heads": 2, "image_size": 28, "patch_size": 14},
        "mm_tokens_per_image": 4,
    },
    "gemma4": {
        "text_config": DECODER
        | GEMMA4
        | {"hidden_size_per_layer_input": 16, "num_kv_shared_layers": 2},
        "vision_config": TOWER | {"num_attention_heads": 2, "num_key_value_heads": 2},
    },
    "qwen3_5": {
        "text_config": DECODER | QWEN35,
        "vision_config": {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2},
    },
    "mistral3": {
        "text_config": DECODER | {"model_type": "mistral", "sliding_window": None},
        "vision_config": TOWER | {"num_attention_heads": 2, "head_dim": 8},
        "tie_word_embeddings": False,
    },
}


def save_random_model(folder, auto_class, model_type, settings, dtype="float32"):
    """Writes a checkpoint as transformers saves it; gives its logits or hidden states for IDS."""
    torch, transformers = needs.module("torch"), needs.module("transformers")
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **json.loads(json.dumps(settings)))
    model = getattr(transformers, auto_class).from_config(config, attn_implementation="eager")
    with torch.no_grad():
        for tensor in model.state_dict().values():
            if tensor.dim() > 1:
                tensor.normal_(std=tensor.shape[-1] ** -0.5)
            else:
                tensor.add_(0.3 * torch.randn_like(tensor))
            tensor.copy_(tensor.to(getattr(torch, dtype)))
        result = model.eval()(input_ids=torch.from_numpy(IDS).long()[None], use_cache=False)[0]
    model.to(getattr(torch, dtype)).save_pretrained(folder)
    return result[0].numpy()


def save_decoder(folder, model_type, settings, dtype="float32"):
    return save_random_model(folder, "AutoModelForCausalLM", model_type, DECODER | settings, dtype)


def with_tensors(checkpoint, *names):
    extra = {name: PackedTensor.from_array(np.zeros((2, 2)), name) for name in names}
    return replace(checkpoint, tensors={**checkpoint.tensors, **extra})


def tiny_model(name, file):
    return open_checkpoint(needs.shared("data", "tiny-models", name, file))


def attention_scales(checkpoint):
    nodes = describe(checkpoint).graph(8).nodes
    return {node.op.scale for node in nodes if node.op.kind == "attention"}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variant(variant, tmp_path, backend, error_of, as_gguf):
    model_type, settings = VARIANTS[variant]
    expected = save_decoder(tmp_path, model_type, settings)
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
    expected = save_random_model(tmp_path, "AutoModelForImageTextToText", model_type, settings)
    saved = with_tensors(open_checkpoint(tmp_path), "mtp.fc.weight")
    assert any("vis" in name for name in saved.tensors)
    for checkpoint in (saved, replace(saved, config=settings), as_gguf(saved)):
        assert error_of(checkpoint, IDS, expected) < 0.005


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_sixteen_bit_weights(dtype, tmp_path, backend, error_of, as_gguf):
    expected = save_decoder(tmp_path, "qwen3_5_text", QWEN35, dtype)
    saved = open_checkpoint(tmp_path)
    # For BF16 weights, native may round the activations to BF16's eight bits as well.
    tolerance = 0.03 if (dtype, backend) == ("bfloat16", "native") else 0.005
    for checkpoint in (saved, as_gguf(saved)):
        assert error_of(checkpoint, IDS, expected, backend) < tolerance


def test_rows_that_are_not_whole_blocks_stay_unquantised(tmp_path, error_of, as_gguf):
    expected = save_decoder(tmp_path, "llama", {"intermediate_size": 80})
    tensors = as_gguf(open_checkpoint(tmp_path), "Q8_0").tensors
    assert tensors["blk.0.ffn_down.weight"].encoding.name == "F32"
    assert tensors["blk.0.ffn_up.weight"].encoding.name == "Q8_0"
    assert error_of(open_checkpoint(tmp_path), IDS, expected, quantize="Q8_0") < 0.05


def test_longrope_defaults_to_its_original_context(tmp_path, as_gguf):
    save_decoder(tmp_path, "phi3", longrope(64))
    for checkpoint in (open_checkpoint(tmp_path), as_gguf(open_checkpoint(tmp_path))):
        model = describe(checkpoint)
        assert (model.default_context, model.trained_context) == (64, 512)


def test_yarn_extends_the_context_that_a_config_states():
    checkpoint = tiny_model("qwen3-yarn", "hf")
    config = {**checkpoint.config, "max_position_embeddings": 1024}
    assert describe(replace(checkpoint, config=config)).trained_context == 4096


def test_a_count_in_a_config_may_have_a_decimal_point():
    checkpoint = tiny_model("llama", "hf")
    config = {**checkpoint.config, "max_position_embeddings": 1024.0}
    assert repr(describe(replace(checkpoint, config=config)).trained_context) == "1024"


def test_ollamas_name_for_the_scales_of_gemmas_experts(tmp_path, error_of, as_gguf):
    expected = save_decoder(tmp_path, *VARIANTS["gemma4 with experts and K = V"])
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


@pytest.mark.parametrize(("model_type", "n_layers"), [("gemma2", 46), ("gemma3_text", 62)])
def test_a_27b_gemma_gguf_is_known_by_its_depth(model_type, n_layers, tmp_path, as_gguf):
    settings = GEMMA | {"num_hidden_layers": n_layers, "query_pre_attn_scalar": 64 // 4}
    save_decoder(tmp_path, model_type, settings)
    converted = as_gguf(open_checkpoint(tmp_path))
    published = {k: v for k, v in converted.config.items() if not k.endswith("attention.scale")}
    assert attention_scales(replace(converted, config=published)) == {16**-0.5}


@pytest.mark.parametrize("model_type", ["bert", "roberta", "xlm-roberta", "distilbert"])
def test_encoders(model_type, tmp_path, backend, error_of, as_gguf):
    settings = SIZES | {"layer_norm_eps": 0.01, "type_vocab_size": 1 + (model_type == "bert")}
    if model_type == "distilbert":
        settings = {"vocab_size": 96, "dim": 64, "hidden_dim": 96, "n_heads": 4, "n_layers": 2}
    expected = save_random_model(tmp_path, "AutoModel", model_type, settings)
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
    save_random_model(tmp_path, "AutoModelForMaskedLM", "bert", SIZES)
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
        ({"1_Pooling/config.json": {"pooling_mode_max_tokens": True}}, "max_tokens"),
    ],
)
def test_an_encoder_with_other_stages_is_refused(side_files, cause, tmp_path):
    save_random_model(tmp_path, "AutoModel", "bert", SIZES)
    with pytest.raises(UnsupportedModelError, match=cause):
        describe(replace(open_checkpoint(tmp_path), side_files=side_files))


def test_the_family_in_the_guide(tmp_path, error_of, as_gguf):
    guide = (needs.ROOT / "docs" / "adding-a-family.md").read_text(encoding="utf-8")
    module = {}
    exec(guide.split("```python")[1].split("```")[0], module)
    multipliers = {"embedding_multiplier": 3.0, "attention_multiplier": 0.4, "logits_scaling": 2.0}
    expected = save_decoder(tmp_path, "granite", multipliers | {"residual_multiplier": 0.5})
    saved = open_checkpoint(tmp_path)
    for checkpoint in (saved, as_gguf(saved)):
        assert describe(checkpoint).family == module["Granite"].name
        assert error_of(checkpoint, IDS, expected) < 0.005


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
