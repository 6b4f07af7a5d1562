"""SafeTensors folders of random weights, laid out as transformers was recorded to save them."""

import json
import re
import struct
from dataclasses import asdict, dataclass
from pathlib import Path

import gguf
import numpy as np

from tiny.weights import random_tensor

ENCODINGS = {"float32": "F32", "float16": "F16", "bfloat16": "BF16"}


@dataclass(frozen=True)
class Case:
    """What transformers is asked to build."""

    model_type: str
    settings: dict
    auto_class: str = "AutoModelForCausalLM"
    dtype: str = "float32"
    score_spread: float = 1.0


@dataclass(frozen=True)
class Reference:
    """The logits, or an encoder's hidden states, that transformers gives for `ids`."""

    weights: dict
    ids: np.ndarray
    outputs: np.ndarray


def reference_path(name):
    return Path(__file__).parent / "references" / (re.sub(r"\W+", "-", name) + ".npz")


def write(name, case, folder):
    """Write a recorded case into `folder`, and return its reference."""
    with np.load(reference_path(name)) as recorded:
        layout = json.loads(recorded["layout"].item())
        assert layout["case"] == asdict(case), f"{name} has changed: run tests/tiny/record.py"
        weights = write_layout(case, layout, folder)
        return Reference(weights, recorded["ids"], recorded["outputs"].astype(np.float32))


def write_layout(case, layout, folder):
    """Write the layout's `config`, and random tensors of its `shapes`; return those."""
    weights = {
        name: np.float32(random_tensor(case.model_type, name, shape, case.score_spread))
        for name, shape in layout["shapes"].items()
    }
    (folder / "config.json").write_text(json.dumps(layout["config"]))
    write_safetensors(weights, folder / "model.safetensors", ENCODINGS[case.dtype])
    return weights


def write_safetensors(weights, path, encoding="F32"):
    header, data = {"__metadata__": {"format": "pt"}}, bytearray()
    for name, values in weights.items():
        start = len(data)
        if values.dtype.kind == "i":
            dtype, stored = "I64", values.astype("<i8")
        else:
            dtype = encoding
            stored = gguf.quantize(values.ravel(), gguf.GGMLQuantizationType[encoding])
        data += stored.tobytes()
        offsets = [start, len(data)]
        header[name] = {"dtype": dtype, "shape": values.shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)
