"""GGUFs that spell a model otherwise than the tiny ones do: Ollama's, and Mistral Small's."""

from dataclasses import replace

import numpy as np
import pytest

import tiny
from skainet.architectures import to_gguf
from skainet.formats import open_checkpoint
from skainet.tensors import PackedTensor

STRAY = PackedTensor.from_array(np.zeros(2))


def tiny_model(name):
    """Its GGUF, some ids, and their logits."""
    return open_checkpoint(tiny.model(name, "model.gguf")), *tiny.expected(name)


def test_ollamas_names_for_gemmas_rope_bases(error_of):
    checkpoint, ids, logits = tiny_model("gemma3")
    config = dict(checkpoint.config)
    config["gemma3.rope.global.freq_base"] = config.pop("gemma3.rope.freq_base")
    config["gemma3.rope.local.freq_base"] = config.pop("gemma3.rope.freq_base_swa")
    assert error_of(replace(checkpoint, config=config), ids, logits) < 0.01


def test_what_ollama_leaves_unsaid_of_a_gemma_that_sees():
    checkpoint, _, _ = tiny_model("gemma3")
    config = {k: v for k, v in checkpoint.config.items() if ".rope." not in k and "eps" not in k}
    config["gemma3.mm.tokens_per_image"] = 256
    metadata = to_gguf(replace(checkpoint, config=config))[1]
    assert metadata["gemma3.attention.layer_norm_rms_epsilon"] == 1e-6
    assert metadata["gemma3.rope.freq_base"] == 1e6
    assert metadata["gemma3.rope.scaling.factor"] == 8


@pytest.mark.parametrize("name", ["qwen35", "qwen35-moe"])
def test_ollamas_qwen35(name, error_of):
    checkpoint, ids, logits = tiny_model(name)
    config, family = dict(checkpoint.config), checkpoint.architecture
    n_heads = config[f"{family}.attention.head_count_kv"]
    recurrent = config[f"{family}.attention.recurrent_layers"]
    config[f"{family}.attention.head_count_kv"] = [0 if each else n_heads for each in recurrent]
    config[f"{family}.ssm.v_head_reordered"] = True
    tensors = {key.replace("ssm_dt.bias", "ssm_dt"): t for key, t in checkpoint.tensors.items()}
    tensors |= {"mtp.fc.weight": STRAY, "v.patch_embed.weight": STRAY}
    assert error_of(replace(checkpoint, config=config, tensors=tensors), ids, logits) < 0.01


def test_mistral_small_is_a_llama(error_of):
    checkpoint, ids, logits = tiny_model("mistral")
    config = {key.replace("llama.", "mistral3."): value for key, value in checkpoint.config.items()}
    small = replace(checkpoint, architecture="mistral3", config=config)
    assert error_of(small, ids, logits) < 0.01
