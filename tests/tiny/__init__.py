"""Tiny models, vocabularies and chat templates that the tests make for themselves.

- `models/`: for each model, its config.json, the settings that llama.cpp's converter writes for
  that, and the name of its tokenizer in `vocabularies/`.
- `variants.py`: more configurations, without a tokenizer or a GGUF.
- `references/`: what transformers made of each model and variant; `record.py` writes these.
"""

import json
import shutil
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from tiny import checkpoints, gguf_form

HERE = Path(__file__).parent
MODELS = sorted(path.stem for path in HERE.glob("models/*.json"))
_GENERATED = tempfile.TemporaryDirectory(prefix="skainet-tests-", ignore_cleanup_errors=True)


def model(name, *parts):
    """The folder of a tiny model, or a path in it. All tests share it: change only a copy.

    It holds `hf/` and `model.gguf`, both in F32 and without a chat template, and `expected.npz`:
    `ids`, to be fed as they are with no BOS, and their `logits` from transformers.
    """
    return _generate(name).joinpath(*parts)


def expected(name):
    """Some ids for a tiny model, and the logits that transformers gives for them."""
    with np.load(model(name, "expected.npz")) as arrays:
        return arrays["ids"], arrays["logits"]


def scratch(name):
    """A path for generated files that last as long as the tests run."""
    return Path(_GENERATED.name, name)


def definition(name):
    return json.loads((HERE / "models" / f"{name}.json").read_bytes())


def case(name):
    """The model's checkpoint. Its attention is peaked, so that a wrong position or mask shows."""
    config = definition(name)["config"]
    return checkpoints.Case(config["model_type"], config, score_spread=2.5)


@cache
def _generate(name):
    folder, defined = scratch(name), definition(name)
    shutil.copytree(HERE / "vocabularies" / defined["vocabulary"], folder / "hf")
    if defined["gguf"]["tokenizer.ggml.model"] != "llama":  # as Gemma 4 is published
        (folder / "hf" / "tokenizer.model").unlink(missing_ok=True)
    reference = checkpoints.write(name, case(name), folder / "hf")
    (folder / "hf" / "config.json").write_text(json.dumps(defined["config"], indent=2))
    gguf_form.write(folder / "hf", reference.weights, defined["gguf"], folder / "model.gguf")
    np.savez(folder / "expected.npz", ids=reference.ids, logits=reference.outputs)
    return folder
