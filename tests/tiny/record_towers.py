"""Rewrite the references of towers.py from transformers: `record_towers.py [NAME...]`.

It needs the `oracles` group. It does without torchvision, and so without the video processors.
"""

import json
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
import transformers

sys.path.insert(0, str(Path(__file__).parent.parent))

from tiny import checkpoints, record, towers


def load_processor(name, folder):
    settings = towers.MODELS[name][1]
    kind = settings.images["image_processor_type"]
    parts = {
        "image_processor": getattr(transformers, f"{kind}Pil").from_pretrained(folder),
        "tokenizer": transformers.AutoTokenizer.from_pretrained(folder),
        "chat_template": (folder / "chat_template.jinja").read_text(),
    }
    with patch.object(transformers.ProcessorMixin, "check_argument_for_proper_class"):
        if settings is towers.GEMMA3:
            return transformers.Gemma3Processor(**parts, **settings.options)
        if settings is towers.GEMMA4:
            return transformers.Gemma4Processor(None, video_processor=None, **parts)
        return transformers.Qwen3VLProcessor(video_processor=None, **parts)


def with_merged_patches(inputs):
    """Gemma 4's inputs as the unified model's processor, which needs torchvision, gives them."""
    patches, positions = inputs["pixel_values"], inputs["image_position_ids"]
    n_pictures, n_patches, width = patches.shape
    size = round((width / 3) ** 0.5)
    merged = torch.zeros(n_pictures, n_patches // 9, 9 * width)
    places = torch.full((n_pictures, n_patches // 9, 2), -1)
    for i in range(n_pictures):
        across, down = (positions[i].max(0).values + 1) // 3
        blocks = patches[i, : 9 * across * down].reshape(down, 3, across, 3, size, size, 3)
        merged[i, : across * down] = blocks.permute(0, 2, 1, 4, 3, 5, 6).reshape(across * down, -1)
        order = torch.arange(across * down)
        places[i, : across * down] = torch.stack([order % across, order // across], 1)
    return inputs | {"pixel_values": merged, "image_position_ids": places}


def record_model(name, folder):
    case = towers.case(name)
    layout = record.saved_layout(case, folder)
    checkpoints.write_layout(case, layout, folder)
    towers.write_processor(name, folder)
    inputs = load_processor(name, folder).apply_chat_template(
        towers.conversation(),
        add_generation_prompt=True,
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
    )
    if case.model_type == "gemma4_unified":
        # Only with a static cache does it use the mask that it documents, as Gemma 4 always does.
        static = {"cache_implementation": "static", "disable_compile": True}
        inputs = with_merged_patches(dict(inputs)) | static
    n_frames = towers.MODELS[name][1].images.get("temporal_patch_size", 1)
    n_tokens = towers.N_ANSWER_TOKENS
    answer = record.load(case, folder).generate(
        **inputs,
        do_sample=False,
        max_new_tokens=n_tokens,
        eos_token_id=None,
        output_logits=True,
        return_dict_in_generate=True,
    )
    logits = torch.cat(answer.logits).numpy()
    np.savez_compressed(
        checkpoints.reference_path(f"seeing {name}"),
        layout=json.dumps(layout).encode(),
        ids=np.int32(inputs["input_ids"][0]),
        outputs=np.float16(logits),
        pixels=towers.pixel_sums(inputs["pixel_values"].numpy()) / n_frames,
    )
    margin = np.diff(np.sort(logits)[:, -2:]).min()
    print(f"{name}: answer {logits.argmax(1)}, deviation {logits.std():.2f}, margin {margin:.2f}")


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    for name in sys.argv[1:] or towers.MODELS:
        with tempfile.TemporaryDirectory() as folder:
            record_model(name, Path(folder))
