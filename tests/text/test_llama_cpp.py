"""llama.cpp must cut text as we do, given the keys that we write for it."""

import gguf
import numpy as np
import pytest

import needs
import skainet
import tiny
from skainet.formats.vocabulary import to_gguf

TEXTS = [
    "Hello  wörld,\n\n it's 12345 漢字 🦙!",
    "the theme\tthen\r\nthere ",
    "x" + " " * 70 + "=" * 99,
]


def write_vocabulary(path, keys):
    writer = gguf.GGUFWriter(path, "llama")
    for key, value in keys.items():
        if isinstance(value, np.ndarray):
            value = value.tolist()
        kind = gguf.GGUFValueType.UINT32 if type(value) is int else None
        writer.add_key_value(key, value, kind or gguf.GGUFValueType.get_type(value))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()


@pytest.mark.parametrize(
    "name", ["llama", "llama3", "qwen2", "qwen35", "gemma4", "llama-spm", "gpt-2", "bert-bge"]
)
def test_llama_cpp_agrees(name, published, tmp_path):
    llama_cpp = needs.module("llama_cpp")
    is_tiny = name in tiny.MODELS
    tokenizer = skainet.load_tokenizer(tiny.model(name, "hf")) if is_tiny else published(name)
    path = tmp_path / "vocabulary.gguf"
    write_vocabulary(path, to_gguf(tokenizer.vocabulary))
    theirs = llama_cpp.Llama(str(path), vocab_only=True, verbose=False)
    for text in TEXTS:
        assert theirs.tokenize(text.encode()) == tokenizer.encode(text)
