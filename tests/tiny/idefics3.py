"""A tiny SmolVLM. To record it again, with the `oracles` group: `python tests/tiny/idefics3.py`."""

import json
import shutil
import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parent.parent)

import tiny
from tiny import checkpoints, towers

NAME = "seeing idefics3"
TOKENS = ["<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>"]
TOKENS += [f"<row_{row}_col_{column}>" for row in (1, 2, 3) for column in (1, 2, 3)]
ROWS_PER_TILE = 16
TEMPLATE = (
    "{% for m in messages %}{{ m.role | capitalize }}:"
    "{% if m.content is string %} {{ m.content }}{% else %}"
    "{% if m.content[0].type != 'image' %} {% endif %}"
    "{% for part in m.content %}{{ '<image>' if part.type == 'image' else part.text }}{% endfor %}"
    "{% endif %}<end_of_utterance>{% endfor %}{% if add_generation_prompt %}Assistant:{% endif %}"
)
_TEXT = tiny.definition("llama")["config"] | {"vocab_size": 400, "pad_token_id": 0}
CASE = checkpoints.Case(
    "idefics3",
    {
        "text_config": _TEXT,
        "vision_config": towers.SIGLIP | {"image_size": 32},
        "scale_factor": 2,
        "image_token_id": 384,
        "pad_token_id": 0,
        "tie_word_embeddings": False,
    },
    "AutoModelForImageTextToText",
    score_spread=2.5,
)


def _write_processor(folder):
    shutil.copytree(tiny.HERE / "vocabularies" / "qwen2", folder, dirs_exist_ok=True)
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    added = tokenizer["added_tokens"]
    added += [added[0] | {"id": i, "content": token} for i, token in enumerate(TOKENS, 384)]
    files = {
        "tokenizer.json": tokenizer,
        "preprocessor_config.json": {
            "image_processor_type": "Idefics3ImageProcessor",
            "size": {"longest_edge": 90},
            "max_image_size": {"longest_edge": 32},
            "image_mean": [0.4, 0.5, 0.6],
            "image_std": [0.3, 0.25, 0.2],
        },
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    (folder / "chat_template.jinja").write_text(TEMPLATE)


@cache
def model():
    """Its folder, which all tests share, and what transformers made of `towers.conversation`."""
    _write_processor(folder := tiny.scratch(NAME))
    return folder, checkpoints.write(NAME, CASE, folder)


def _record(folder):
    import torch
    import transformers

    from tiny import record

    layout = record.saved_layout(CASE, folder)
    checkpoints.write_layout(CASE, layout, folder)
    _write_processor(folder)
    processor = transformers.Idefics3Processor(
        transformers.Idefics3ImageProcessorPil.from_pretrained(folder),
        transformers.AutoTokenizer.from_pretrained(folder),
        ROWS_PER_TILE,
        TEMPLATE,
    )
    options = {"tokenize": True, "return_dict": True, "return_tensors": "pt"}
    inputs = processor.apply_chat_template(
        towers.conversation(), add_generation_prompt=True, **options
    )
    with torch.no_grad():
        logits = record.load(CASE, folder)(**inputs).logits[0, -1]
    np.savez_compressed(
        checkpoints.reference_path(NAME),
        layout=json.dumps(layout).encode(),
        ids=np.int32(inputs["input_ids"][0]),
        outputs=logits.numpy(),
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        _record(Path(scratch))
