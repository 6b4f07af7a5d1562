"""The shared blocks need no family: a name prefix and sizes are enough."""

from pathlib import Path

import numpy as np

from skainet.architectures import ConfigValue, Network, blocks
from skainet.architectures.weights import Weights
from skainet.formats import Checkpoint
from skainet.graph import KVCache, ops
from skainet.tensors import PackedTensor


def test_a_layer_under_another_prefix_takes_its_own_tensors_and_no_config():
    shapes = {
        "ln1.weight": (8,),
        "ln1.bias": (8,),
        "attn_qkv.weight": (24, 8),
        "attn_output.weight": (8, 8),
        "ffn_up.weight": (16, 8),
        "ffn_up.bias": (16,),
        "ffn_down.weight": (8, 16),
    }
    named = {f"tower.blk.0.{role}": shape for role, shape in shapes.items()}
    tensors = {name: PackedTensor.from_array(np.ones(shape), name) for name, shape in named.items()}
    checkpoint = Checkpoint(Path("tower"), "gguf", "gguf", "tower", {}, tensors, dict)
    net = Network(ConfigValue({}, "tower"), Weights(checkpoint, None))

    x = blocks.layer_norm(net, net.input(8), "tower.blk.0.ln1", 1e-6)
    op = ops.Attention(KVCache("tower", 2, 4), 2, 0.5, causal=False)
    x = blocks.self_attention(net, x, "tower.blk.0", op)
    graph = net.finish_all_rows(hidden=blocks.mlp(net, x, "tower.blk.0", 16, "gelu_tanh"))

    kinds = "norm matmul matmul matmul attention matmul matmul activation matmul"
    assert [node.op.kind for node in graph.nodes] == kinds.split()
    assert {tensor.name for tensor in graph.tensors} == tensors.keys()
