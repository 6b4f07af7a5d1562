"""Damaged files: each is refused with its cause, and none makes us allocate what it claims."""

import json
import random
import re
import struct
import tracemalloc

import numpy as np
import pytest
from fuzz.edits import edited_json
from fuzz.harness import Draw

from formats import samples
from formats.exercise import complaint

MEMORY_CAP = 8 << 20
ESCAPE = "\x1b]0;x\x07\x9b2J"
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0123\nsize 1234567\n"
TENSOR, HF_TENSOR = "blk.1.ffn_up.weight", "model.layers.1.mlp.up_proj.weight"
IMPOSTORS = {
    "empty": b"",
    "HTML": b"\xef\xbb\xbf\n<!DOCTYPE html><html><body>404</body></html>",
    "Git LFS pointer": LFS_POINTER,
    "PyTorch checkpoint": b"PK\x03\x04" + bytes(60),
    "error message": b"Entry not found",
    "gated": b"Access to model owner/repo is restricted.",
    "redirect": b"Found. Redirecting to https://huggingface.co/owner/repo",
    "starts with zeros": bytes(4096),
    "not a (GGUF|SafeTensors|llama2.c) model": b"Some other text, longer than any fixed header",
}


def assert_refused(source, cause):
    message = complaint(source)
    assert re.search(cause, message or "accepted"), message
    tracemalloc.start()
    try:
        complaint(source)
        assert tracemalloc.get_traced_memory()[1] < MEMORY_CAP
    finally:
        tracemalloc.stop()


def overwrite(path, after, skip, code, *values):
    """Packs values over those that lie `skip` bytes past the first occurrence of `after`."""
    data = bytearray(path.read_bytes())
    struct.pack_into(f"<{code}", data, data.index(after.encode()) + len(after) + skip, *values)
    path.write_bytes(data)


@pytest.mark.parametrize("kind", samples.KINDS)
def test_the_samples_themselves_are_sound(tmp_path, kind):
    assert complaint(samples.write_sample(kind, tmp_path)[0]) is None


@pytest.mark.parametrize("cause", IMPOSTORS)
@pytest.mark.parametrize("kind", samples.KINDS)
def test_something_else_under_a_models_name(tmp_path, kind, cause):
    source, file = samples.write_sample(kind, tmp_path)
    file.write_bytes(IMPOSTORS[cause])
    assert_refused(source, cause)


@pytest.mark.parametrize("kind", samples.KINDS)
def test_a_file_cut_anywhere(tmp_path, kind):
    source, file = samples.write_sample(kind, tmp_path)
    data = file.read_bytes()
    for length in [*range(1, 60), *range(60, 8000, 97), len(data) // 2, len(data) - 1]:
        file.write_bytes(data[:length])
        assert "is truncated" in complaint(source), length


@pytest.mark.parametrize("kind", samples.KINDS)
def test_a_download_appended_to_itself(tmp_path, kind):
    source, file = samples.write_sample(kind, tmp_path)
    file.write_bytes(file.read_bytes() * 2)
    assert_refused(source, "extra bytes")


@pytest.mark.parametrize(
    ("after", "skip", "code", "value", "cause"),
    [
        ("GGUF", 0, "I", 99, "version 99"),
        ("GGUF", 0, "I", 1, "version 1"),
        ("GGUF", 0, "I", 3 << 24, "big-endian"),
        ("GGUF", 4, "Q", 1 << 60, "count of [0-9,]+ tensors"),
        ("GGUF", 12, "Q", 1 << 60, "count of [0-9,]+ keys"),
        ("GGUF", 20, "Q", 1 << 40, "key 1 .* length"),
        ("general.architecture", 0, "I", 77, "general.architecture has the unknown value type 77"),
        ("general.architecture", 4, "Q", 2**64 - 1, "general.architecture ends .* beyond the file"),
        ("general.architectur", 0, "B", ord("x"), "general.architecture is missing"),
        ("llama.block_coun", 0, "B", 0x1B, "not a printable name"),
        ("tokenizer.ggml.tokens", 8, "Q", 1 << 50, "tokens gives a count"),
        ("tokenizer.ggml.tokens", 16, "Q", 1 << 63, "tokens ends .* beyond the file"),
        ("tokenizer.ggml.scores", 8, "Q", 1 << 20, "scores ends .* beyond the file"),
        (TENSOR, 0, "I", 1000, "1,000 dimensions"),
        (TENSOR, 4, "Q", 0, f"{TENSOR} has the shape"),
        (TENSOR, 4, "Q", 1 << 62, f"{TENSOR} ends .* beyond the file"),
        (TENSOR, 4, "Q", 16, f"{TENSOR} ends .* shape or type is wrong"),
        (TENSOR, 20, "I", 999, f"{TENSOR} in the unknown or unsupported tensor type 999"),
        (TENSOR, 20, "I", 26, "unsupported tensor type I32"),
        (TENSOR, 20, "I", 12, "impossible for Q4_K"),
        (TENSOR, 20, "I", 1, f"{TENSOR} ends .* shape or type is wrong"),
        (TENSOR, 24, "Q", 1 << 50, f"{TENSOR} ends .* beyond the file"),
        (TENSOR, 24, "Q", 0, f"{TENSOR} .* offset"),
        ("\0output.weight", 20, "I", 1, "follow the tensor output.weight"),
        ("blk.0.ffn_up.weight", -15, "B", ord("1"), f"{TENSOR} twice"),
    ],
)
def test_a_wrong_number_in_a_gguf(tmp_path, after, skip, code, value, cause):
    path = samples.write_gguf(tmp_path / "m.gguf")
    overwrite(path, after, skip, code, value)
    assert_refused(path, cause)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"llama.block_count": None}, "llama.block_count"),
        ({"llama.block_count": "two"}, "llama.block_count"),
        ({"llama.block_count": 2**31}, "llama.block_count"),
        ({"llama.attention.head_count": 0}, "head_count"),
        ({"llama.attention.head_count_kv": 3}, "head"),
        ({"tokenizer.ggml.eos_token_id": 10**6}, "outside the vocabulary"),
        ({"tokenizer.ggml.model": "gpt2", "tokenizer.ggml.pre": ESCAPE}, "pre-tokenizer"),
        ({"general.alignment": 24}, "not a power of two"),
        ({"split.count": ESCAPE}, "split.count"),
        ({"general.type": "adapter"}, "is a LoRA adapter"),
    ],
)
def test_a_wrong_key_in_a_gguf(tmp_path, changes, cause):
    assert_refused(samples.write_gguf(tmp_path / "m.gguf", samples.METADATA | changes), cause)


@pytest.mark.parametrize(("name", "cause"), [("novel", "novel"), (ESCAPE, "not a printable name")])
def test_an_unknown_architecture(tmp_path, name, cause):
    assert_refused(samples.write_gguf(tmp_path / "m.gguf", architecture=name), cause)
    samples.write_folder(tmp_path)
    samples.write_json(tmp_path / "config.json", samples.CONFIG | {"model_type": name})
    assert_refused(tmp_path, cause)


@pytest.mark.parametrize(
    ("name", "shape", "cause"),
    [
        (None, None, "lacks the tensor .*up"),
        (None, (32, 64), "up.* has the shape"),
        ("stray", (4,), "stray"),
        (ESCAPE, (4,), "not a printable name"),
    ],
)
def test_a_missing_misshapen_or_extra_tensor(tmp_path, name, shape, cause):
    def changed(weights, usual_name):
        weights = weights | {name or usual_name: shape and np.ones(shape, np.float32)}
        return {key: values for key, values in weights.items() if values is not None}

    path = samples.write_gguf(tmp_path / "m.gguf", weights=changed(samples.WEIGHTS, TENSOR))
    assert_refused(path, cause)
    assert_refused(samples.write_folder(tmp_path, changed(samples.hf_weights(), HF_TENSOR)), cause)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"dtype": "F8_E4M3"}, "tensor type 'F8_E4M3'"),
        ({"dtype": "I32"}, "tensor type 'I32'"),
        ({"dtype": ESCAPE}, "tensor type"),
        ({"dtype": "F16"}, "offsets .* span"),
        ({"shape": [1 << 40, 1 << 40]}, "offsets .* span"),
        ({"shape": [-64, -32]}, "no valid dtype, shape"),
        ({"shape": [64.0, 32]}, "no valid dtype, shape"),
        ({"data_offsets": None}, "no valid dtype, shape"),
        ({"data_offsets": [1 << 50, (1 << 50) + 8192]}, "beyond the file"),
        ({"data_offsets": [0, 8192]}, "offset, shape or type is wrong"),
    ],
)
def test_a_wrong_entry_in_a_safetensors_header(tmp_path, changes, cause):
    source, file = samples.write_sample("safetensors", tmp_path)
    text, weights = samples.split_safetensors(file.read_bytes())
    header = json.loads(text)
    header[HF_TENSOR] |= changes
    file.write_bytes(samples.join_safetensors(json.dumps(header).encode(), weights))
    assert_refused(source, cause)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (LFS_POINTER, "Git LFS pointer"),
        (b'{"model_type": "llama",', "not valid JSON"),
        (b'{"\xff": 1}', "not valid JSON"),
        (rb'{"model_type": "llama", "name": "\ud83d"}', "not valid JSON"),
        (b"[" * 100_000, "nested too deeply"),
        (b"[]", "JSON object"),
        (b"{}", "model_type"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_config(tmp_path, content, cause):
    (samples.write_folder(tmp_path) / "config.json").write_bytes(content)
    assert_refused(tmp_path, cause)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"quantization_config": {"quant_method": "fp8"}}, "the method 'fp8'"),
        ({"quantization_config": {"load_in_4bit": True}}, "another tool"),
        ({"quantization_config": {"bits": 4}, "quantization": {"bits": 4}}, "MLX"),
    ],
)
def test_another_tools_quantisation_is_named_rather_than_its_tensors(tmp_path, settings, cause):
    samples.write_folder(tmp_path, samples.hf_weights() | {HF_TENSOR: np.ones((64, 4), np.float64)})
    samples.write_json(tmp_path / "config.json", samples.CONFIG | settings)
    assert_refused(tmp_path, f"quantised by {cause}")


def test_an_adapter_is_no_model(tmp_path):
    (samples.write_folder(tmp_path) / "config.json").rename(tmp_path / "adapter_config.json")
    assert_refused(tmp_path, "is a LoRA adapter")


def test_an_integer_bias_is_named(tmp_path):
    name = "model.layers.0.mlp.gate_proj.bias"
    samples.write_folder(tmp_path, samples.hf_weights() | {name: np.ones(64, np.uint8)})
    samples.write_json(tmp_path / "config.json", samples.CONFIG | {"mlp_bias": True})
    assert_refused(tmp_path, f"{name} in the unsupported tensor type 'U8'")


@pytest.mark.parametrize("kind", samples.KINDS)
def test_a_link_that_was_copied_without_its_file(tmp_path, kind):
    source, file = samples.write_sample(kind, tmp_path)
    file.unlink()
    file.symlink_to("blob")
    assert_refused(source, "is a link to 'blob', which does not exist")


def test_only_special_tokens_may_lack_an_embedding(tmp_path):
    table = samples.WEIGHTS["token_embd.weight"][:-1]
    weights = samples.WEIGHTS | {"token_embd.weight": table, "output.weight": None}
    assert_refused(samples.write_gguf(tmp_path / "m.gguf", weights=weights), "token_embd.weight")
    key = "tokenizer.ggml.token_type"
    metadata = samples.METADATA | {key: [*samples.METADATA[key][:-1], 3]}
    assert complaint(samples.write_gguf(tmp_path / "m.gguf", metadata, weights)) is None


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        (0, -32, "dim as -32"),
        (1, 32, "extra bytes"),
        (2, 2**31 - 1, "n_layers"),
        (2, 1000, "beyond the file"),
        (3, 0, "n_heads as 0"),
        (3, 5, "not divisible"),
        (4, 3, "not divisible by n_kv_heads"),
        (5, samples.VOCAB, "extra bytes"),
        (5, -(2**31), "vocab_size"),
    ],
)
def test_a_wrong_number_in_a_llama2c_header(tmp_path, field, value, cause):
    path = samples.write_llama2c(tmp_path / "m.bin")
    overwrite(path, "", 4 * field, "i", value)
    assert_refused(path, cause)


@pytest.mark.parametrize(
    ("kind", "name", "header_bytes"),
    [
        ("gguf", "m.gguf", 600),
        ("gguf", "m.gguf", 7800),
        ("safetensors", "model.safetensors", 2000),
        ("safetensors", "config.json", 200),
        ("llama2c", "m.bin", 28),
        ("llama2c", "tokenizer.bin", 3000),
    ],
)
def test_random_damage_is_refused_cleanly_or_is_harmless(tmp_path, kind, name, header_bytes):
    source, _ = samples.write_sample(kind, tmp_path)
    sound, draw, n_refused = (tmp_path / name).read_bytes(), random.Random(0), 0
    for _ in range(150):
        data = bytearray(sound)
        for _ in range(draw.randint(1, 3)):
            byte = draw.choice([0, 0x1B, 0xFF, draw.choice(b"0123456789"), draw.randrange(256)])
            data[draw.randrange(header_bytes)] = byte
        (tmp_path / name).write_bytes(data)
        n_refused += complaint(source) is not None
    assert n_refused > 50


@pytest.mark.parametrize(
    "name", ["config.json", "model.safetensors.index.json", "model-00001-of-00002.safetensors"]
)
def test_random_edits_of_json_are_refused_cleanly_or_are_harmless(tmp_path, name):
    path = samples.write_folder(tmp_path, shards=2) / name
    sound, draw, n_refused = path.read_bytes(), Draw(0), 0
    for _ in range(150):
        if path.suffix == ".json":
            path.write_bytes(edited_json(sound, draw))
        else:
            header, weights = samples.split_safetensors(sound)
            path.write_bytes(samples.join_safetensors(edited_json(header, draw), weights))
        n_refused += complaint(tmp_path) is not None
    assert n_refused > 50
