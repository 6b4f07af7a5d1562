"""From a checkpoint of either dialect to its family's graph."""

from functools import cache

from gguf import TokenType

from skainet.architectures import hf
from skainet.architectures.description import Description
from skainet.architectures.families import family_of
from skainet.architectures.family import Family
from skainet.architectures.settings import Setting
from skainet.architectures.weights import Weights, target_encoding
from skainet.errors import ModelFileError
from skainet.formats.checkpoint import Checkpoint
from skainet.graph import Graph
from skainet.tensors import Encoding

REQUIRED_TENSORS = "required_tensors"
"""Our own key in a GGUF: the optional tensors that the model has, so that their loss shows."""


def _from_gguf(family: type[Family], checkpoint: Checkpoint, encoding: Encoding | None) -> Family:
    prefix = f"{family.name}."
    own_keys = (key for key in checkpoint.config if key.startswith(prefix))
    values = {key.removeprefix(prefix): checkpoint.config[key] for key in own_keys}
    settings = Setting(family.from_gguf(values), str(checkpoint.path), family.name)
    weights = Weights(checkpoint, encoding)
    if (required := settings[REQUIRED_TENSORS]).given:
        weights.expect(*(str(entry.value) for entry in required.items()))
    model = family(settings, weights, hf_order=False)
    _check_embeddings(checkpoint, model.n_vocab)
    return model


def _check_embeddings(checkpoint: Checkpoint, n_vocab: int) -> None:
    """Only special tokens may lack an embedding, as Gemma's token for an image does."""
    types = checkpoint.config.get("tokenizer.ggml.token_type")
    if isinstance(types, list) and TokenType.NORMAL in types[n_vocab:]:
        raise ModelFileError(
            f"{checkpoint.path} has {len(types)} tokens in its vocabulary, but the shape of "
            f"token_embd.weight or its vocab_size allows for only {n_vocab}."
        )


def _from_hf(family: type[Family], checkpoint: Checkpoint, encoding: Encoding | None) -> Family:
    config = hf.text_config(checkpoint, family)
    values = family.translate(config)
    weights = hf.HFWeights(checkpoint, encoding, family, config, values)
    return family(Setting(values, config.origin), weights, hf_order=True)


def build(checkpoint: Checkpoint, encoding: Encoding | None, *, long: bool) -> tuple[Family, Graph]:
    """Write the graph, which checks every setting and tensor against the others."""
    read = _from_gguf if checkpoint.dialect == "gguf" else _from_hf
    model = read(family_of(checkpoint), checkpoint, encoding)
    graph = model.graph(long=long)
    model.weights.check_all_explained(model.name)
    return model, graph


def describe(checkpoint: Checkpoint, quantize: str | None = None) -> Description:
    """The model in a checkpoint, from its header alone.

    With `quantize`, matrices are re-encoded when their data is first used.
    """
    encoding = target_encoding(quantize)
    model, usual_graph = build(checkpoint, encoding, long=False)
    long_graph = cache(lambda: build(checkpoint, encoding, long=True)[1])

    def graph(context: int) -> Graph:
        return long_graph() if context > model.default_context else usual_graph

    return Description(
        family=model.name,
        task="embed" if model.pooling else "generate",
        n_vocab=model.n_vocab,
        trained_context=model.trained_context,
        default_context=model.default_context,
        graphs={"encoder" if model.pooling else "decoder": graph},
        pooling=model.pooling,
    )
