"""The vocabulary of a merged model: an adapter may bring its own tokenizer or chat template."""

from dataclasses import replace
from pathlib import Path

from skainet.errors import ModelFileError
from skainet.formats import Checkpoint
from skainet.formats.vocabulary import DEFINITION_FILES, Vocabulary, from_folder
from skainet.formats.vocabulary.templates import read_templates


def has_vocabulary(folder: Path) -> bool:
    """Whether an adapter's folder has a tokenizer or a chat template."""
    return _has_tokenizer(folder) or bool(read_templates(folder))


def merged_vocabulary(base: Checkpoint, folder: Path, n_vocab: int) -> Vocabulary:
    """What the adapter's folder has, and the rest from the base. `n_vocab` counts embeddings."""
    usual = base.read_vocabulary()
    templates = read_templates(folder) or usual.templates
    if not _has_tokenizer(folder):
        return replace(usual, templates=templates, n_logits=n_vocab)
    config = {
        "model_type": base.architecture,
        "vocab_size": n_vocab,
        "eos_token_id": sorted(usual.extra_eos_ids),
    }
    own = from_folder(folder, config)
    for token in own.tokens[n_vocab:]:
        if token not in usual.ids:
            raise ModelFileError(
                f"The tokenizer in {folder} has the token {token[:200]!r}, for which neither the "
                "model nor the adapter has an embedding; save the adapter with "
                "save_embedding_layers=True."
            )
    return replace(own, templates=templates)


def _has_tokenizer(folder: Path) -> bool:
    return any((folder / name).exists() for name in DEFINITION_FILES)
