"""What the damage tests and the fuzzers do with a model's files, and what they hold us to."""

import json

import skainet
from skainet.architectures import describe
from skainet.formats import open_checkpoint

ODD_VALUES = [
    None,
    True,
    -1,
    0,
    3,
    2**31,
    10**30,
    1.5,
    float("nan"),
    [],
    [[]],
    [0, 0],
    {},
    {"": {}},
]
ODD_NAMES = ["", "x" * 300, "\x1b[2J", "\ud800", "..", "a/b", "F16", "U8", "text_config"]


def with_json_edit(text, draw):
    """JSON in which one entry, at any depth, is dropped, renamed or given an odd value."""
    root = node = json.loads(text)
    while isinstance(node, dict | list) and node:
        key = draw.choice(list(node) if isinstance(node, dict) else range(len(node)))
        if isinstance(node[key], dict | list) and node[key] and draw.random() < 0.7:
            node = node[key]
            continue
        if draw.random() < 0.7:
            node[key] = draw.choice(ODD_VALUES + ODD_NAMES)
        elif isinstance(node, dict) and draw.random() < 0.5:
            node[draw.choice(ODD_NAMES)] = node.pop(key)
        else:
            del node[key]
        break
    return json.dumps(root).encode()


def read_everything(source):
    checkpoint = open_checkpoint(source)
    dict(checkpoint.config)
    for tensor in checkpoint.tensors.values():
        assert tensor.data.nbytes == tensor.nbytes
    describe(checkpoint)
    checkpoint.read_vocabulary()


def complaint(source):
    """Why a source is refused, or None. Any failure must be ours, and one short, printable line."""
    try:
        read_everything(source)
    except skainet.SkainetError as error:
        message = str(error)
        assert message.isprintable(), ascii(message)
        assert len(message) < 2000
        return message.replace(str(source), "SOURCE")
    return None
