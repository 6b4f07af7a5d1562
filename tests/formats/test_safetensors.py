import json

import numpy as np
import pytest
from safetensors.numpy import save_file

import skainet
from formats import samples
from skainet.formats import open_checkpoint

INDEX = "model.safetensors.index.json"
SECOND_SHARD = "model-00002-of-00003.safetensors"


def assert_holds_the_sample(source):
    checkpoint, expected = open_checkpoint(source), samples.hf_weights()
    assert (checkpoint.architecture, checkpoint.config) == ("llama", samples.CONFIG)
    assert checkpoint.tensors.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_array_equal(checkpoint.tensors[name].decode(), values)


@pytest.mark.parametrize(
    ("shards", "name"), [(1, ""), (1, "model.safetensors"), (3, ""), (3, SECOND_SHARD)]
)
def test_a_folder_opens_from_itself_or_any_of_its_weights(tmp_path, shards, name):
    assert_holds_the_sample(samples.write_folder(tmp_path, shards=shards) / name)


@pytest.mark.parametrize("name", ["Tuned.SafeTensors", "model-00001-of-00001.safetensors"])
def test_the_only_weights_may_have_any_name(tmp_path, name):
    (samples.write_folder(tmp_path) / "model.safetensors").rename(tmp_path / name)
    assert_holds_the_sample(tmp_path)


def test_a_second_copy_of_the_weights_is_ignored(tmp_path):
    samples.write_folder(tmp_path, shards=3)
    save_file({"other": np.ones(2, np.float32)}, tmp_path / "consolidated.safetensors")
    assert_holds_the_sample(tmp_path)


def test_json_as_windows_saves_it(tmp_path):
    samples.write_folder(tmp_path, shards=3)
    for path in (tmp_path / "config.json", tmp_path / INDEX):
        text = json.dumps(json.loads(path.read_text()), indent=2) + "\n\n"
        path.write_text(text, "utf-8-sig", newline="\r\n")
    assert_holds_the_sample(tmp_path)


def test_buffers_and_scalars_do_not_fail_the_open(tmp_path):
    weights = {
        "position_ids": np.arange(5)[None],
        "mask": np.ones(3, bool),
        "scalar": np.array(2.5, np.float16),
        "nothing": np.ones((0, 4), np.float32),
    }
    tensors = open_checkpoint(samples.write_folder(tmp_path, weights)).tensors
    assert tensors.keys() == weights.keys()
    assert tensors["position_ids"].data.view(np.int64).tolist() == [[0, 1, 2, 3, 4]]
    assert tensors["scalar"].decode().tolist() == [2.5]
    with pytest.raises(skainet.UnsupportedModelError, match="tensor type I64"):
        tensors["position_ids"].decode()


def test_side_files_are_parsed(tmp_path):
    files = {"modules.json": [{"idx": 0}], "1_Pooling/config.json": {"name": "🙂"}}
    for name, content in files.items():
        samples.write_json(tmp_path / name, content)
    parsed = open_checkpoint(samples.write_folder(tmp_path)).side_files
    assert {name: parsed[name] for name in files} == files


@pytest.mark.parametrize("given", ["", "model-00001-of-00003.safetensors"])
@pytest.mark.parametrize("absent", [SECOND_SHARD, INDEX, "config.json"])
def test_a_missing_file_is_named(tmp_path, given, absent):
    (samples.write_folder(tmp_path, shards=3) / absent).unlink()
    with pytest.raises(skainet.ModelFileError, match="missing") as caught:
        open_checkpoint(tmp_path / given)
    assert absent in str(caught.value)


@pytest.mark.parametrize(
    ("weight_map", "cause"),
    [
        ([], "weight_map"),
        ({"x": "../model.safetensors"}, "not a file in the same folder"),
        ({"x": "\x1b[2J"}, "not a printable name"),
        ({"x": SECOND_SHARD}, "missing the tensor x"),
    ],
)
def test_a_damaged_index(tmp_path, weight_map, cause):
    samples.write_json(samples.write_folder(tmp_path, shards=3) / INDEX, {"weight_map": weight_map})
    with pytest.raises(skainet.ModelFileError, match=cause):
        open_checkpoint(tmp_path)
