"""The GGUFs that the tests generate are those that llama.cpp's converter would write."""

import gguf
import numpy as np
import pytest

import needs
import tiny
from tiny import gguf_form


def contents(path):
    reader = gguf.GGUFReader(path)
    descriptive = ("GGUF.", "general.")
    keys = {k: f.contents() for k, f in reader.fields.items() if not k.startswith(descriptive)}
    return keys, {tensor.name: tensor.data for tensor in reader.tensors}


@pytest.mark.parametrize("name", needs.outside(tiny.MODELS))
def test_the_writer_agrees_with_the_converter(name, tmp_path):
    folder = needs.shared("data", "tiny-models", name)
    weights = needs.module("safetensors.numpy").load_file(folder / "hf" / "model.safetensors")
    gguf_form.write(folder / "hf", weights, tiny.definition(name)["gguf"], tmp_path / "m.gguf")
    keys, tensors = contents(tmp_path / "m.gguf")
    expected_keys, expected_tensors = contents(folder / "model.gguf")
    assert keys.keys() == expected_keys.keys()
    for key in keys:  # some of those models have a vocabulary of another size than ours
        assert key.endswith(".vocab_size") or keys[key] == expected_keys[key], key
    assert tensors.keys() == expected_tensors.keys()
    for key, values in tensors.items():
        np.testing.assert_allclose(values, expected_tensors[key], 1e-5, err_msg=key, strict=True)
