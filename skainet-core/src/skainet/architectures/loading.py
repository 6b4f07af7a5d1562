"""From a checkpoint of either dialect to its family's graph."""

from functools import cache

from skainet.architectures import hf
from skainet.architectures.description import Description
from skainet.architectures.families import family_of
from skainet.architectures.family import Family
from skainet.architectures.settings import Setting
from skainet.architectures.weights import Weights, target_encoding
from skainet.formats.checkpoint import Checkpoint
from skainet.graph import Graph
from skainet.tensors import Encoding


def _open(checkpoint: Checkpoint, encoding: Encoding | None) -> Family:
    family = family_of(checkpoint)
    if checkpoint.dialect == "gguf":
        prefix = f"{family.name}."
        own_keys = (key for key in checkpoint.config if key.startswith(prefix))
        values = {key.removeprefix(prefix): checkpoint.config[key] for key in own_keys}
        settings = Setting(family.gguf_defaults | values, str(checkpoint.path), family.name)
        return family(settings, Weights(checkpoint, encoding), hf_order=False)
    config = hf.text_config(checkpoint, family)
    values = family.translate(config)
    weights = hf.HFWeights(checkpoint, encoding, family, config, values)
    return family(Setting(values, config.origin), weights, hf_order=True)


def build(checkpoint: Checkpoint, encoding: Encoding | None, *, long: bool) -> tuple[Family, Graph]:
    """Write the graph, which checks every setting and tensor against the others."""
    model = _open(checkpoint, encoding)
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
    return Description(
        family=model.name,
        n_vocab=model.n_vocab,
        trained_context=model.trained_context,
        default_context=model.default_context,
        graph=lambda context: long_graph() if context > model.default_context else usual_graph,
        pooling=model.pooling,
    )
