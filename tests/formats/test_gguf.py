import gguf
import numpy as np
import pytest
from gguf import GGUFValueType as Type

import needs
import skainet
from formats import samples
from skainet.formats import open_checkpoint, open_vocabulary


def assert_agrees_with_reference(path):
    checkpoint, reference = open_checkpoint(path), gguf.GGUFReader(path)
    fields = {key: f for key, f in reference.fields.items() if not key.startswith("GGUF.")}
    assert dict(checkpoint.config) == {key: field.contents() for key, field in fields.items()}
    assert list(checkpoint.tensors) == [tensor.name for tensor in reference.tensors]
    for expected in reference.tensors:
        tensor = checkpoint.tensors[expected.name]
        assert tensor.shape == tuple(reversed(expected.shape.tolist()))
        assert tensor.encoding.name == expected.tensor_type.name
        assert tensor.data.tobytes() == expected.data.tobytes()


@pytest.mark.parametrize("name", ["llama3", "gemma4", "qwen35-moe"])
def test_files_of_llama_cpp_read_as_the_reference_reads_them(name):
    assert_agrees_with_reference(needs.shared("data", "tiny-models", name, "model.gguf"))


@pytest.mark.parametrize("alignment", [8, 32, 4096])
def test_every_value_type_and_alignment(tmp_path, alignment):
    examples = {Type.STRING: "größe\0", Type.BOOL: True, Type.FLOAT32: 0.5, Type.FLOAT64: 0.1}
    metadata = {"general.alignment": alignment}
    for kind in set(Type) - {Type.ARRAY}:
        value = examples.get(kind, 200 if kind.name.startswith("U") else -100)
        metadata[f"one.{kind.name}"] = (value, kind)
        metadata[f"many.{kind.name}"] = ([value] * 3, Type.ARRAY, kind)
    weights = {"odd": np.ones(3, np.float16), "cube": np.ones((2, 3, 5), np.float32)}
    assert_agrees_with_reference(samples.write_gguf(tmp_path / "m.gguf", metadata, weights))


def test_quantised_files_read_as_the_reference_reads_them(tmp_path):
    source = samples.write_gguf(tmp_path / "m.gguf")
    assert_agrees_with_reference(skainet.convert(source, tmp_path / "q.gguf", quantize="Q5_1"))


def test_a_file_filled_up_with_zeros_opens(tmp_path):
    path = samples.write_gguf(tmp_path / "m.gguf")
    path.write_bytes(path.read_bytes() + bytes(4096))
    assert_agrees_with_reference(path)


def test_a_vocabulary_without_tensors_opens(tmp_path):
    path = samples.write_gguf(tmp_path / "vocabulary.gguf", weights={})
    assert not open_checkpoint(path).tensors
    assert list(open_vocabulary(path).tokens) == samples.TOKENS


def test_arrays_are_not_kept(tmp_path):
    config = open_checkpoint(samples.write_gguf(tmp_path / "m.gguf")).config
    config["tokenizer.ggml.tokens"].clear()
    assert config["tokenizer.ggml.tokens"] == samples.TOKENS


@pytest.mark.parametrize("given", [0, 1, 2])
def test_a_split_model_opens_from_any_shard(tmp_path, given):
    shard = samples.write_split_gguf(tmp_path / "m.gguf")[given]
    checkpoint = open_checkpoint(shard)
    assert checkpoint.config["llama.block_count"] == samples.LAYERS
    assert list(checkpoint.tensors) == list(samples.WEIGHTS)
    for name, values in samples.WEIGHTS.items():
        np.testing.assert_array_equal(checkpoint.tensors[name].decode(), values)
    assert list(open_vocabulary(shard).tokens) == samples.TOKENS


def test_shards_have_the_alignment_of_the_first(tmp_path):
    metadata = samples.METADATA | {"general.alignment": 4096}
    samples.write_gguf(tmp_path / "m.gguf", metadata, split_max_tensors=8)
    tensors = open_checkpoint(tmp_path / "m-00003-of-00003.gguf").tensors
    np.testing.assert_array_equal(
        tensors["output.weight"].decode(), samples.WEIGHTS["output.weight"]
    )


@pytest.mark.parametrize(("given", "absent"), [(0, 2), (2, 0), (0, 1)])
def test_a_missing_shard_is_named(tmp_path, given, absent):
    shards = samples.write_split_gguf(tmp_path / "m.gguf")
    shards[absent].unlink()
    with pytest.raises(skainet.ModelFileError, match=f"{shards[absent].name} is missing"):
        open_checkpoint(shards[given])


def test_a_renamed_shard_is_explained(tmp_path):
    first = samples.write_split_gguf(tmp_path / "m.gguf")[0]
    with pytest.raises(skainet.ModelFileError, match="one of 3 shards"):
        open_checkpoint(first.rename(tmp_path / "m.gguf"))


def test_a_shard_under_the_name_of_another_is_refused(tmp_path):
    shards = samples.write_split_gguf(tmp_path / "m.gguf")
    shards[2].write_bytes(shards[1].read_bytes())
    with pytest.raises(skainet.ModelFileError, match="holds shard 2, not shard 3"):
        open_checkpoint(shards[0])
