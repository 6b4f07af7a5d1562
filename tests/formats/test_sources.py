import gc
import os
import sys

import psutil
import pytest

import skainet
from formats import samples
from skainet.formats import open_checkpoint, open_vocabulary


@pytest.mark.parametrize("kind", samples.KINDS)
def test_every_format_gives_the_same_model(tmp_path, kind):
    source, _ = samples.write_sample(kind, tmp_path)
    checkpoint = open_checkpoint(str(source))
    assert (checkpoint.format, checkpoint.architecture) == (kind, "llama")
    assert len(checkpoint.tensors) == len(samples.WEIGHTS)
    assert list(checkpoint.read_vocabulary().tokens) == samples.TOKENS
    assert list(open_vocabulary(source).tokens) == samples.TOKENS


@pytest.mark.skipif(sys.platform != "linux", reason="counts descriptors and mappings in /proc")
@pytest.mark.parametrize("kind", samples.KINDS)
def test_tensors_are_views_and_the_last_one_closes_the_file(tmp_path, kind):
    def uses():
        process = psutil.Process()
        held = [*process.open_files(), *process.memory_maps()]
        return [each.path for each in held if each.path.startswith(str(tmp_path))]

    source, file = samples.write_sample(kind, tmp_path)
    gc.disable()
    try:
        checkpoint = open_checkpoint(source)
        vocabulary, data = (
            checkpoint.read_vocabulary(),
            next(iter(checkpoint.tensors.values())).data,
        )
        del checkpoint
        assert set(uses()) == {str(file)}
        assert not data.flags.writeable
        del data
        assert not uses()
        assert len(vocabulary.tokens) == samples.VOCAB
    finally:
        gc.enable()


@pytest.mark.parametrize("name", ["sha256-0123", "M.GGUF", "misnamed.bin", "modèle 1.gguf"])
def test_gguf_is_known_under_any_name(tmp_path, name):
    assert open_checkpoint(samples.write_gguf(tmp_path / name)).format == "gguf"


def test_a_folder_stands_for_its_only_gguf_model(tmp_path):
    first = samples.write_split_gguf(tmp_path / "m.gguf")[0]
    for companion in ("mmproj-F16.gguf", "._m.gguf", "m.imatrix.gguf"):
        (tmp_path / companion).touch()
    assert open_checkpoint(tmp_path).path == first
    (tmp_path / "other.gguf").touch()
    with pytest.raises(skainet.SourceError, match=r"several models.*m-00001.*other\.gguf"):
        open_checkpoint(tmp_path)


def test_a_tokenizer_needs_no_weights(tmp_path):
    (samples.write_folder(tmp_path) / "model.safetensors").unlink()
    for source in (tmp_path, tmp_path / "tokenizer.json"):
        assert list(open_vocabulary(source).tokens) == samples.TOKENS


def test_the_home_folder_is_expanded(tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    assert open_checkpoint(f"~/{samples.write_gguf(tmp_path / 'm.gguf').name}").format == "gguf"


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ([], "empty folder"),
        (["notes.txt"], "holds no model"),
        (["config.json", "pytorch_model.bin"], "PyTorch weights"),
    ],
)
def test_a_folder_without_a_model(tmp_path, files, cause):
    for name in files:
        (tmp_path / name).write_text("{}")
    with pytest.raises(skainet.ModelFileError, match=cause):
        open_checkpoint(tmp_path)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_refused_rather_than_waited_for(tmp_path):
    os.mkfifo(tmp_path / "m.gguf")
    with pytest.raises(skainet.ModelFileError, match="not a regular file"):
        open_checkpoint(tmp_path / "m.gguf")


@pytest.mark.parametrize("source", [None, 3, b"m.gguf", "", " ", "a\0b", "\x1b[2J", "\ud800"])
def test_what_cannot_be_a_name(source):
    with pytest.raises(skainet.ArgumentError, match="is not a path") as caught:
        open_checkpoint(source)
    assert str(caught.value).isprintable()


def test_an_older_tokenizer_file_serves_unless_a_gguf_is_beside_it(tmp_path):
    (tmp_path / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n")
    for source in (tmp_path, tmp_path / "vocab.txt"):
        assert open_vocabulary(source).algorithm == "wordpiece"
    samples.write_gguf(tmp_path / "m.gguf")
    assert list(open_vocabulary(tmp_path).tokens) == samples.TOKENS
