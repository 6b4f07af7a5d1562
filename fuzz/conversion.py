"""Targets for what `convert` reads beside the model: importance matrices and adapters."""

import numpy as np

import skainet
from formats import samples
from fuzz.files import edited_file
from skainet.formats import open_checkpoint
from tiny import adapters as tiny_adapters
from tiny.checkpoints import write_safetensors

_MATRICES = {name: values for name, values in samples.WEIGHTS.items() if values.ndim == 2}


def _converted(source, **options):
    """The weights of a conversion, whose matrices must hold numbers."""
    out = skainet.convert(source, source.with_name("out.gguf"), overwrite=True, **options)
    weights = {name: np.array(each.decode()) for name, each in open_checkpoint(out).tensors.items()}
    assert all(np.isfinite(values).all() for values in weights.values() if values.ndim == 2)
    return weights


def imatrix(folder):
    """Both forms. Whatever the importances, the result stays near the weights."""
    source = samples.write_gguf(folder / "m.gguf")
    squares = {
        name: np.linspace(1, 9, values.shape[1], dtype=np.float32)
        for name, values in _MATRICES.items()
        if name.startswith(("blk.0.attn_v", "blk.1.ffn_down", "output"))
    }
    newer = samples.write_imatrix(folder / "imatrix.gguf", squares)
    older = samples.write_older_imatrix(folder / "imatrix.dat", squares)

    def check(draw):
        with edited_file(path := draw.choice([newer, older]), draw, weights=True):
            weights = _converted(source, quantize="IQ4_NL", calibration=path)
        for name in squares:
            assert np.abs(weights[name] - _MATRICES[name]).mean() < 0.05, name

    yield check


def adapters(folder):
    """A LoRA and a DoRA, with their settings."""
    source = samples.write_folder(folder / "base")
    names = ("blk.0.attn_q.weight", "blk.1.attn_q.weight", "output.weight")
    shapes = {samples.NAMES[n][0].removesuffix(".weight"): samples.NAMES[n][1] for n in names}
    settings = {"target_modules": ["q_proj", "lm_head"], "rank_pattern": {"q_proj": 2}}
    settings |= {"alpha_pattern": {r"layers\.0\..*q_proj": 3}, "use_rslora": False}
    tiny_adapters.write(folder / "lora", shapes, **settings)
    tensors = tiny_adapters.write(folder / "dora", shapes, **settings, use_dora=True)
    for module, (n_outputs, _) in shapes.items():
        tensors[f"base_model.model.{module}.lora_magnitude_vector"] = np.ones(n_outputs)
    tensors["base_model.model.model.norm.weight"] = np.ones(samples.DIM)
    write_safetensors(tensors, folder / "dora" / "adapter_model.safetensors")
    extras = {"modules_to_save": ["norm"], "target_parameters": ["q_proj.weight"], "bias": "all"}
    extras |= {"layers_to_transform": [0], "exclude_modules": ["a"], "lora_bias": True}
    extras |= {"init_lora_weights": "gaussian", "use_qalora": True, "ensure_weight_tying": True}

    def check(draw):
        adapter = folder / draw.choice(["lora", "dora"])
        with edited_file(draw.choice(sorted(adapter.iterdir())), draw, extras, weights=True):
            _converted(source, adapter=adapter, quantize=draw.choice([None, "F16", "Q8_0"]))

    yield check
