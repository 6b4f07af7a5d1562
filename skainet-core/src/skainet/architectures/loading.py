"""Runs a family's forward pass over a checkpoint of either dialect, and describes the result."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from skainet.architectures.config import ConfigValue
from skainet.architectures.description import Description, decoder_results
from skainet.architectures.family import Family, Outputs
from skainet.architectures.heads.head import Head
from skainet.architectures.heads.linking import BuiltHead, link
from skainet.architectures.heads.registry import find_head, is_head_alone
from skainet.architectures.hf import HFLayout
from skainet.architectures.hf.checkpoint import HFWeights, text_config
from skainet.architectures.hf.pooling import is_retrieval_model, pooling_keys, with_pooled_head
from skainet.architectures.hparams import vocab_size
from skainet.architectures.mixtures import recode_at_load
from skainet.architectures.network import Network
from skainet.architectures.registry import find_family
from skainet.architectures.retrieval import read_settings
from skainet.architectures.rope import context_lengths
from skainet.architectures.tasks import pooled_graphs, task_of, with_pooled_vector
from skainet.architectures.weights import Recode, Weights
from skainet.errors import ModelFileError, SkainetError, UnsupportedModelError
from skainet.formats import Checkpoint, Source, open_checkpoint
from skainet.formats.vocabulary import TokenType
from skainet.graph import Graph
from skainet.tensors import PackedTensor

REQUIRED_TENSORS = "required_tensors"
"""Our own key in a GGUF: the optional tensors that the model has, so that their loss shows."""


def open_supported(source: Source) -> Checkpoint:
    """Open a checkpoint, downloading its weights only if its config or header is supported."""
    return open_checkpoint(source, refuse_unsupported)


def refuse_unsupported(preview: Checkpoint) -> None:
    """Raise what loading would, if the model is unsupported. A preview may lack any tensor."""
    if is_head_alone(preview):
        return
    for attempt in (lambda: build(preview, None), preview.read_vocabulary):
        try:
            attempt()
        except UnsupportedModelError:
            raise
        except SkainetError:  # to be judged on the whole files
            continue


def describe(
    checkpoint: Checkpoint,
    quantize: str | None = None,
    head: Checkpoint | None = None,
    threads: int = 1,
) -> Description:
    """The model in a checkpoint, from its header alone.

    With `quantize`, matrices are re-encoded when their data is first used. `head` holds a
    prediction head to draft with, and may be the model's own checkpoint.
    """
    recode = recode_at_load(quantize, threads, partial(build, checkpoint))
    return describe_recoded(checkpoint, recode, head)


def describe_recoded(
    checkpoint: Checkpoint, recode: Recode | None, head: Checkpoint | None = None
) -> Description:
    """`describe`, with what `recode` gives in place of each matrix."""
    family, net, outputs = build(checkpoint, recode)
    longest, longest_short = context_lengths(net.config, net.weights)
    default_context = min(net.config["default_context_length"].count(longest_short), longest_short)
    built_head = build_head(head, recode) if head else None
    # Beyond the default context LongRoPE has other factors, and so the model other graphs.
    short = _finish(family, net, outputs, built_head)
    _check_positions(short.values(), (head or checkpoint).name)
    long = cache(lambda: _finish(*build(checkpoint, recode, long_context=True), built_head))

    def graph(name: str, context: int) -> Graph:
        return (long() if context > default_context else short)[name]

    retrieval, task = read_settings(net.config, vocab_size(net)), task_of(net, outputs)
    return Description(
        family=family.name,
        task=task,
        n_vocab=vocab_size(net),
        trained_context=longest,
        default_context=default_context,
        graphs={name: partial(graph, name) for name in short},
        pooling=outputs.pooling,
        retrieval=None if task == "generate" else retrieval,
        clusters=built_head.outputs.clusters if built_head else None,
    )


def build(
    checkpoint: Checkpoint, recode: Recode | None, *, long_context: bool = False
) -> tuple[Family, Network, Outputs]:
    """Run the forward pass, which checks every setting and tensor against the others."""
    if is_head_alone(checkpoint):
        raise UnsupportedModelError(
            f"{checkpoint.name} is a prediction head, not a whole model; load the model that it "
            "belongs to, with this as its draft."
        )
    family, layout = find_family(checkpoint)
    if layout:
        net = _from_hf(checkpoint, recode, layout, long_context)
    else:
        net = _from_gguf(checkpoint, recode, family, long_context)
        _check_embeddings(checkpoint, vocab_size(net))
    outputs = with_pooled_vector(net, family.forward(net))
    net.weights.check_all_used(family.name)
    return family, net, outputs


def build_head(checkpoint: Checkpoint, recode: Recode | None) -> BuiltHead:
    """Run the forward pass of the prediction head that a checkpoint holds."""
    head = find_head(checkpoint)
    assert head
    if checkpoint.dialect == "hf":  # a head has settings both in and beside `text_config`
        inner = {**checkpoint.config, **text_config(checkpoint, head.hf).value, "text_config": None}
        net = _from_hf(replace(checkpoint, config=inner), recode, head.hf, False)
    else:
        net = _from_gguf(checkpoint, recode, head, False)
    return BuiltHead(checkpoint.name, head, net, head.forward(net))


def _finish(
    family: Family, net: Network, outputs: Outputs, head: BuiltHead | None
) -> dict[str, Graph]:
    """Name the graphs and their results. A decoder also gets the op that picks its best logits."""
    if outputs.logits is None:
        return pooled_graphs(net, outputs)
    results = decoder_results(net, outputs.logits)
    if not head:
        return {"decoder": net.finish(**results)}
    hidden, drafting = link(head, family.name, net, outputs.hidden, outputs.logits)
    return {"decoder": net.finish(**results, hidden=hidden), "head": drafting}


def _check_positions(graphs: Iterable[Graph], name: str) -> None:
    """Refuse M-RoPE in some layers or in a head alone: a step has one kind of position."""
    for inputs in (graph.index_inputs for graph in graphs):
        if len({each.name for each in inputs}) < len(inputs):
            raise ModelFileError(
                f"{name} has a rope.dimension_sections that does not fit the model's other layers."
            )


def _from_hf(
    checkpoint: Checkpoint, recode: Recode | None, layout: HFLayout, long_context: bool
) -> Network:
    """The network for a checkpoint of transformers, with its config translated to GGUF's keys."""
    hf_config = text_config(checkpoint, layout)
    keys = layout.translate(hf_config)
    if "pooling_type" not in keys and is_retrieval_model(hf_config):
        keys = keys | pooling_keys(hf_config, keys["context_length"])
    if "pooling_type" in keys:
        layout = with_pooled_head(layout, hf_config)
    weights = HFWeights(checkpoint, recode, layout, hf_config, keys)
    config = ConfigValue(keys, hf_config.origin)
    return Network(config, weights, hf_order=True, long_context=long_context)


def _from_gguf(
    checkpoint: Checkpoint, recode: Recode | None, family: Family | Head, long_context: bool
) -> Network:
    """The network for a checkpoint that has GGUF's keys and names."""
    if "prism.hadamard.version" in checkpoint.config:
        raise UnsupportedModelError(
            f"{checkpoint.path} has matrices with a Hadamard transform folded in (prism.hadamard), "
            "which is not supported; use another quantisation of the model."
        )
    config = ConfigValue(_gguf_keys(checkpoint.config, family), str(checkpoint.path), family.name)
    in_keys = {n: _as_tensor(config, n) for n in family.gguf.tensors_as_keys if config[n].given}
    weights = Weights(replace(checkpoint, tensors={**checkpoint.tensors, **in_keys}), recode)
    if (required := config[REQUIRED_TENSORS]).given:
        weights.require(*(str(entry.value) for entry in required.items()))
    pairing = family.gguf.rope_pairing
    return Network(config, weights, rope_pairing=pairing, long_context=long_context)


def _as_tensor(config: ConfigValue, name: str) -> PackedTensor:
    """A tensor that the metadata holds as a list of its values, beside its shape."""
    shape = [size.count() for size in config[f"{name}.shape"].items()]
    try:
        return PackedTensor.from_array(np.reshape(config[name].value, shape), name)
    except (TypeError, ValueError):
        config[name].reject(f"numbers of the shape {shape}")


def _gguf_keys(metadata: Mapping[str, Any], family: Family | Head) -> dict[str, Any]:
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
