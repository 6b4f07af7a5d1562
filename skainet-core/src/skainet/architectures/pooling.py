"""The end of an embedder's or a reranker's graph: from hidden states to one vector for a text."""

import math
import re
from collections.abc import Mapping

from skainet.architectures import blocks
from skainet.architectures.config import ConfigValue
from skainet.architectures.description import Pooling
from skainet.architectures.hparams import ACTIVATIONS
from skainet.architectures.network import Network
from skainet.errors import UnsupportedModelError
from skainet.graph import Value, ops
from skainet.tensors import PackedTensor

POOLING_TYPES: Mapping[ops.PoolingMethod, int] = {"mean": 1, "cls": 2, "last": 3}
RANK = 4
"""GGUF's `pooling_type` of a reranker."""
HEAD_ACTIVATIONS = ("identity", "relu", "tanh", "sigmoid", *ACTIVATIONS)

_CLASSIFIER_TENSORS = ("cls", "cls.norm", "cls.output")
_STAGE = re.compile(r"(dense|norm|normalize)_[0-9]{1,4}")
_STAGE_NORM_EPS = 1e-5
_NORMALIZE_EPS = 1e-24


def is_pooled(net: Network) -> bool:
    """Whether a decoder is an embedder, or a reranker with a head of its own."""
    return bool(net.config["pooling_type"].count(0))


def is_reranker(net: Network) -> bool:
    """Whether the model scores pairs. llama.cpp's converter may show that by a tensor alone."""
    kind = net.config["pooling_type"].count(0, most=RANK)
    return kind == RANK or (not kind and "cls.output.weight" in net.weights)


def has_classifier(net: Network) -> bool:
    """Whether the score comes from transformers' head, not from sentence-transformers' stages."""
    return is_reranker(net) and not net.config["pooling_stages"].given


def read_pooling(net: Network, for_classifier: ops.PoolingMethod = "cls") -> Pooling:
    """How the model pools. `for_classifier` applies to a reranker whose file does not say."""
    config = net.config
    if is_reranker(net):
        method, normalize = _method(config["classifier.pooling_type"], for_classifier), False
    else:
        method = _method(config["pooling_type"], "mean")
        normalize = config["pooling_normalize"].flag(True)
    if not config["pooling_methods"].given:
        return Pooling(method, normalize)
    known: dict[str, ops.PoolingMethod] = {name: name for name in ops.POOLING_METHODS}
    methods = config["pooling_methods"].items() or config["pooling_methods"].reject("not empty")
    first, *others = (known[entry.choice(known)] for entry in methods)
    return Pooling(first, normalize, tuple(others))


def _method(stated: ConfigValue, default: ops.PoolingMethod) -> ops.PoolingMethod:
    by_number = {number: name for name, number in POOLING_TYPES.items()}
    return by_number.get(stated.count(0, most=len(by_number)), default)


def pooled_vector(net: Network, hidden: Value, pooling: Pooling) -> Value:
    """Pool the hidden states, and pass the vector through the model's later stages."""
    x, methods = hidden, (pooling.method, *pooling.more_methods)
    if not pooling.picked_row:
        x = net.apply(ops.Pool(methods), hidden, width=hidden.width * len(methods))
    if has_classifier(net):
        return _classifier(net, x)
    for name in _CLASSIFIER_TENSORS:  # the head of the model that an embedder was made from
        net.weights.skip(f"{name}.weight")
        net.weights.skip(f"{name}.bias")
    for name in _stage_names(net):
        if name.startswith("dense"):
            x = _dense_stage(net, x, name)
        elif name.startswith("normalize"):
            x = _normalized(net, x)
        else:
            x = blocks.layer_norm(net, x, name, _STAGE_NORM_EPS)
    if is_reranker(net) and x.width != 1:
        raise _not_one_score(net, x.width)
    return _normalized(net, x) if pooling.normalize else x


def _stage_names(net: Network) -> list[str]:
    """The stages after pooling. llama.cpp's converter keeps two at most, and lists none."""
    if not (stated := net.config["pooling_stages"]).given:
        return [name for name in ("dense_2", "dense_3") if f"{name}.weight" in net.weights]
    for entry in stated.items():
        if not _STAGE.fullmatch(str(entry.value)):
            entry.reject("the name of a stage")
    return [entry.value for entry in stated.items()]


def _dense_stage(net: Network, x: Value, name: str) -> Value:
    config = net.config
    size = config[f"{name}_feat_out"].count()
    y = _linear(net, x, name, size, has_bias=config[f"{name}_bias"].flag(False))
    y = _activation(net, y, config[f"{name}_activation"].choice(HEAD_ACTIVATIONS, "identity"))
    if not config[f"{name}_residual"].flag(False):
        return y
    return net.add(y, x if size == x.width else _linear(net, x, f"{name}_residual", size))


def _classifier(net: Network, x: Value) -> Value:
    """A hidden layer if the family has one, and the logit that a pair is relevant."""
    config, weights = net.config, net.weights
    if weights.has("cls.weight"):
        x = _linear(net, x, "cls", x.width, has_bias=weights.has("cls.bias"))
        x = _activation(net, x, config["classifier.activation"].choice(HEAD_ACTIVATIONS, "tanh"))
    if weights.has("cls.norm.weight"):
        eps = config["attention.layer_norm_epsilon"].number()
        x = blocks.layer_norm(net, x, "cls.norm", eps, has_bias=weights.has("cls.norm.bias"))
    size = weights.n_rows("cls.output.weight", x.width)
    if size != 1 and (size, config["classifier.output_labels"].value) != (2, ["yes", "no"]):
        raise _not_one_score(net, size)
    return _linear(net, x, "cls.output", size, has_bias=weights.has("cls.output.bias"))


def _not_one_score(net: Network, size: int) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"{net.config.origin} describes a classifier with {size} labels, which is not supported; "
        "a reranker gives one score."
    )


def _linear(net: Network, x: Value, name: str, size: int, *, has_bias: bool = False) -> Value:
    """A projection that is never quantised: it sees one row of each text."""
    bias = net.weights.tensor(f"{name}.bias", size) if has_bias else None
    return net.matmul(x, net.weights.tensor(f"{name}.weight", size, x.width), bias)


def _activation(net: Network, x: Value, name: str) -> Value:
    if name == "identity":
        return x
    if name == "relu":
        return net.clamp(x, PackedTensor.from_array([0]), PackedTensor.from_array([math.inf]))
    kinds: dict[str, ops.ActivationKind] = {"tanh": "tanh", "sigmoid": "sigmoid", **ACTIVATIONS}
    return net.activation(x, kinds[name])


def _normalized(net: Network, x: Value) -> Value:
    """x scaled to length 1."""
    return net.affine(net.rms_norm(x, None, _NORMALIZE_EPS / x.width), x.width**-0.5)
