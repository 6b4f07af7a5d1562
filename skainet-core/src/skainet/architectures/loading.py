"""Runs a family's forward pass over a checkpoint of either dialect, and describes the result."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from gguf import TokenType

from skainet.architectures.config import ConfigValue
from skainet.architectures.description import N_CANDIDATES, Description
from skainet.architectures.family import Family, Outputs
from skainet.architectures.hf import HFLayout
from skainet.architectures.hf.checkpoint import HFWeights, text_config
from skainet.architectures.hparams import vocab_size
from skainet.architectures.network import Network
from skainet.architectures.registry import find_family
from skainet.architectures.rope import context_lengths
from skainet.architectures.weights import Weights, target_encoding
from skainet.errors import ModelFileError, SkainetError, UnsupportedModelError
from skainet.formats import Checkpoint, Source, open_checkpoint
from skainet.graph import Graph
from skainet.tensors import Encoding

REQUIRED_TENSORS = "required_tensors"
"""Our own key in a GGUF: the optional tensors that the model has, so that their loss shows."""


def open_supported(source: Source) -> Checkpoint:
    """Open a checkpoint, downloading its weights only if its config or header is supported."""
    return open_checkpoint(source, refuse_unsupported)


def refuse_unsupported(preview: Checkpoint) -> None:
    """Raise what loading would, if the model is unsupported. A preview may lack any tensor."""
    for attempt in (lambda: build(preview, None), preview.read_vocabulary):
        try:
            attempt()
        except UnsupportedModelError:
            raise
        except SkainetError:  # to be judged on the whole files
            continue


def describe(checkpoint: Checkpoint, quantize: str | None = None) -> Description:
    """The model in a checkpoint, from its header alone.

    With `quantize`, matrices are re-encoded when their data is first used.
    """
    encoding = target_encoding(quantize)
    family, net, outputs = build(checkpoint, encoding)
    longest, longest_short = context_lengths(net.config, net.weights)
    default_context = min(net.config["default_context_length"].count(longest_short), longest_short)
    # Beyond the default context LongRoPE has other factors, and so the model another graph.
    short_graph = _finish(net, outputs)
    long_graph = cache(lambda: _finish(*build(checkpoint, encoding, long_context=True)[1:]))

    def graph(context: int) -> Graph:
        return long_graph() if context > default_context else short_graph

    return Description(
        family=family.name,
        task="embed" if outputs.pooling else "generate",
        n_vocab=vocab_size(net),
        trained_context=longest,
        default_context=default_context,
        graphs={"decoder" if outputs.logits else "encoder": graph},
        pooling=outputs.pooling,
    )


def build(
    checkpoint: Checkpoint, encoding: Encoding | None, *, long_context: bool = False
) -> tuple[Family, Network, Outputs]:
    """Run the forward pass, which checks every setting and tensor against the others."""
    family, layout = find_family(checkpoint)
    if layout:
        net = _from_hf(checkpoint, encoding, layout, long_context)
    else:
        net = _from_gguf(checkpoint, encoding, family, long_context)
    outputs = family.forward(net)
    net.weights.check_all_used(family.name)
    return family, net, outputs


def _finish(net: Network, outputs: Outputs) -> Graph:
    """Name the graph's results. A decoder also gets the op that picks its best logits."""
    if outputs.logits is None:
        return net.finish_all_rows(hidden=outputs.hidden)
    ids, best, totals = net.candidates(outputs.logits, N_CANDIDATES)
    return net.finish(logits=outputs.logits, top_ids=ids, top_logits=best, totals=totals)


def _from_hf(
    checkpoint: Checkpoint, encoding: Encoding | None, layout: HFLayout, long_context: bool
) -> Network:
    hf_config = text_config(checkpoint, layout)
    keys = layout.translate(hf_config)
    weights = HFWeights(checkpoint, encoding, layout, hf_config, keys)
    config = ConfigValue(keys, hf_config.origin)
    return Network(config, weights, hf_order=True, long_context=long_context)


def _from_gguf(
    checkpoint: Checkpoint, encoding: Encoding | None, family: Family, long_context: bool
) -> Network:
    if "prism.hadamard.version" in checkpoint.config:
        raise UnsupportedModelError(
            f"{checkpoint.path} has matrices with a Hadamard transform folded in (prism.hadamard), "
            "which is not supported; use another quantisation of the model."
        )
    config = ConfigValue(_gguf_keys(checkpoint.config, family), str(checkpoint.path), family.name)
    weights = Weights(checkpoint, encoding)
    if (required := config[REQUIRED_TENSORS]).given:
        weights.require(*(str(entry.value) for entry in required.items()))
    net = Network(config, weights, rope_pairing=family.gguf.rope_pairing, long_context=long_context)
    _check_embeddings(checkpoint, vocab_size(net))
    return net


def _gguf_keys(metadata: Mapping[str, Any], family: Family) -> dict[str, Any]:
    """The family's keys without their prefix, over those that are implied and the defaults."""
    prefix, layout = f"{family.name}.", family.gguf
    stated = {key.removeprefix(prefix): metadata[key] for key in metadata if key.startswith(prefix)}
    stated = {key: value for key, value in stated.items() if key not in layout.ignored_keys}
    implied = layout.implied_keys(stated) if layout.implied_keys else {}
    return {**layout.defaults, **implied, **stated}


def _check_embeddings(checkpoint: Checkpoint, n_vocab: int) -> None:
    """Check that ordinary tokens have embeddings. Special ones, such as an image's, need none."""
    types = checkpoint.config.get("tokenizer.ggml.token_type")
    if isinstance(types, list) and TokenType.NORMAL in types[n_vocab:]:
        raise ModelFileError(
            f"{checkpoint.path} has {len(types)} tokens in its vocabulary, but the shape of "
            f"token_embd.weight or its vocab_size allows for only {n_vocab}."
        )
