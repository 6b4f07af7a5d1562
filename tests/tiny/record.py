"""Rewrite the references from transformers: `python tests/tiny/record.py [NAME...]`.

Without names it records every model and variant. It needs the `oracles` group.
"""

import json
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
import transformers
from safetensors import safe_open

sys.path.insert(0, str(Path(__file__).parent.parent))

import tiny
from tiny import checkpoints, variants, weights

N_TOKENS = 48
ORDINARY_IDS = 5, 350  # in every tiny vocabulary, the special tokens lie outside this range
MIN_ROUTER_MARGIN = 0.15  # between the logits of the last expert chosen and the first left out


def saved_layout(case, folder):
    """The config and the tensors' shapes, as transformers saves such a model."""
    settings = json.loads(json.dumps(case.settings))  # transformers edits nested settings in place
    config = transformers.AutoConfig.for_model(**settings | {"model_type": case.model_type})
    model = getattr(transformers, case.auto_class).from_config(config)
    is_published_stacked = case.model_type == "qwen3_5_moe_text"
    model.to(getattr(torch, case.dtype)).save_pretrained(
        folder, save_original_format=not is_published_stacked
    )
    with safe_open(folder / "model.safetensors", "pt") as file:
        shapes = {name: file.get_slice(name).get_shape() for name in sorted(file.keys())}
    config = json.loads((folder / "config.json").read_bytes())
    return {"case": asdict(case), "config": config, "shapes": shapes}


def load(case, folder):
    """Read the checkpoint back, so that the outputs belong to the files and to nothing else."""
    model, report = getattr(transformers, case.auto_class).from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    if any(report.values()):
        raise RuntimeError(f"{case.model_type} did not load cleanly: {report}")
    return model.eval()


def forward(model, ids):
    return model(input_ids=torch.from_numpy(ids).long()[None], use_cache=False)[0][0].numpy()


def draw_ids(model, rng):
    """Random tokens, none of which leaves a router so near a tie that rounding could decide it."""
    ids, margins = rng.randint(*ORDINARY_IDS, N_TOKENS, np.int32), []

    def watch(router, inputs, _):
        scores = inputs[0].reshape(N_TOKENS, -1) @ router.weight.T
        best = scores.topk(model.config.num_experts_per_tok + 1).values
        margins.append((best[:, -2] - best[:, -1]).numpy())

    for name, module in model.named_modules():
        if name.endswith("mlp.gate"):
            module.register_forward_hook(watch)
    while True:
        margins.clear()
        forward(model, ids)
        close = np.flatnonzero(np.min(margins, axis=0) < MIN_ROUTER_MARGIN) if margins else []
        if not len(close):
            return ids
        ids[close] = rng.randint(*ORDINARY_IDS, len(close))


def record(name, folder):
    case = tiny.case(name) if name in tiny.MODELS else variants.CASES[name]
    layout = saved_layout(case, folder)
    checkpoints.write_layout(case, layout, folder)
    model = load(case, folder)
    ids = draw_ids(model, weights.generator(name)) if name in tiny.MODELS else variants.IDS
    outputs = forward(model, ids)
    np.savez_compressed(
        checkpoints.reference_path(name),
        layout=json.dumps(layout).encode(),
        ids=ids,
        outputs=np.float16(outputs),  # an error of 0.02%, for half the size
    )
    print(f"{name}: standard deviation {outputs.std():.2f}")


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    for name in sys.argv[1:] or [*tiny.MODELS, *variants.CASES]:
        with tempfile.TemporaryDirectory() as folder:
            record(name, Path(folder))
