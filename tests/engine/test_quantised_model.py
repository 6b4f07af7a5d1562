"""The real model as llama.cpp's quantiser leaves it, and with an 8-bit cache."""

import ctypes
from pydoc_data.topics import topics

import numpy as np
import pytest

import needs
import skainet


@pytest.fixture(scope="module")
def dense_file(real_model, tmp_path_factory):
    return skainet.convert(needs.REAL_MODEL, tmp_path_factory.mktemp("dense") / "model.gguf")


@pytest.mark.parametrize(
    ("recipe", "encodings"), [("Q8_0", {"Q8_0"}), ("Q4_K_M", {"Q4_K", "Q5_0", "Q6_K", "Q8_0"})]
)
def test_it_answers_wholly_on_native(request, tmp_path, recipe, encodings):
    llama_cpp = needs.module("llama_cpp")
    source, path = request.getfixturevalue("dense_file"), tmp_path / "model.gguf"
    settings = llama_cpp.llama_model_quantize_default_params()
    settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{recipe}")
    assert llama_cpp.llama_model_quantize(bytes(source), bytes(path), ctypes.byref(settings)) == 0
    with skainet.load(path) as model:
        assert {binding.provider for binding in model.bindings} == {"native"}
        assert {b.encoding for b in model.bindings if b.op == "matmul"} == encodings
        assert "Paris" in model.chat("What is the capital of France?", temperature=0).text


def test_an_8_bit_cache_adds_little_divergence(real_model):
    tokens = real_model.tokenizer.encode(topics["objects"])[:300]
    with skainet.load(needs.REAL_MODEL, kv_type="Q8_0") as narrow:
        logits = np.array([model.logits(tokens) for model in (real_model, narrow)])
    shares = np.exp(logits - logits.max(axis=2, keepdims=True))
    wide, rounded = shares / shares.sum(axis=2, keepdims=True)
    assert 0 < (wide * np.log(wide / rounded)).sum(axis=1).mean() < 0.003
