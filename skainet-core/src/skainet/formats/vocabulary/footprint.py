"""How much memory a tokenizer keeps, told without reading it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from skainet.formats.vocabulary.gguf_keys import GGUF_PREFIX

# Resident bytes for each token, with CPython 3.11 on x86-64 Linux, as measured on the vocabularies
# of Llama 3, Qwen2, SmolLM2, BERT and XLM-RoBERTa.
_OUR_BPE, _LIBRARY, _LIBRARY_UNIGRAM = 220, 700, 1480
_HEAD_BYTES = 1 << 21  # a model's settings come before its tokens


def bytes_per_token(path: Path, config: Mapping[str, Any]) -> int:
    """For the tokenizer of a checkpoint, which is a folder or a file."""
    if not path.is_dir():
        model = str(config.get(GGUF_PREFIX + "model"))
        return {"bert": _LIBRARY, "t5": _LIBRARY_UNIGRAM}.get(model, _OUR_BPE)
    if not (definition := path / "tokenizer.json").is_file():
        return _LIBRARY
    with definition.open("rb") as file:
        return _LIBRARY_UNIGRAM if b'"unk_id"' in file.read(_HEAD_BYTES) else _LIBRARY
