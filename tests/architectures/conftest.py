"""Runs graphs without the engine, so that a failure here is an architecture's or a kernel's."""

import numpy as np
import pytest

import needs
import tiny
from skainet.architectures import describe, to_gguf
from skainet.architectures.mixtures import recode_at_load
from skainet.backends import bind, registry
from skainet.formats import Checkpoint
from skainet.graph import PAGE_TOKENS, KVCache, Limits
from skainet.runtime.lowering import lower
from skainet.runtime.program import Program, Segment


def _run(graph, ids, backend):
    n_rows, n_pages = len(ids), -(-len(ids) // PAGE_TOKENS)
    limits = Limits(n_rows, rows=n_rows, outputs=n_rows, sequences=1)
    caches = {cache: np.zeros((n_pages, *cache.unit_shape), cache.dtype) for cache in graph.caches}
    tables = {cache.window: range(n_pages) for cache in caches if isinstance(cache, KVCache)}
    program = Program(lower(graph, bind(graph, backend), limits, threads=1), caches)
    try:
        program.run([Segment(ids, n_outputs=n_rows, page_tables=tables)])
        return program.results["logits" if "logits" in program.results else "hidden"].copy()
    finally:
        program.close()


@pytest.fixture(scope="session")
def error_of():
    """The RMS error of a checkpoint's logits or hidden states, relative to the expected ones."""

    def error(checkpoint, ids, expected, backend="scalar", quantize=None):
        actual = _run(describe(checkpoint, quantize).graph(len(ids)), ids, backend)
        return np.linalg.norm(actual - expected) / np.linalg.norm(expected)

    return error


@pytest.fixture(scope="session")
def as_gguf():
    """What a checkpoint would be after conversion, without the file."""

    def convert(checkpoint, quantize=None):
        name, metadata, tensors = to_gguf(checkpoint, recode_at_load(quantize, 1))
        return Checkpoint(checkpoint.path, "gguf", "gguf", name, metadata, tensors, dict)

    return convert


@pytest.fixture(params=["scalar", "native"])
def backend(request):
    if request.param not in registry().available_names():
        needs.missing(f"the backend {request.param}")
    return request.param


@pytest.fixture(name="tiny", params=tiny.MODELS)
def tiny_path(request):
    """The folder of each tiny model in turn."""
    return tiny.model(request.param)


@pytest.fixture(params=needs.outside(tiny.MODELS))
def converted_by_llama_cpp(request):
    """The folder of each outside model in turn. Its GGUF is from llama.cpp's own converter."""
    return needs.shared("data", "tiny-models", request.param)
