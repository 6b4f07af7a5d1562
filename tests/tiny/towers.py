"""Tiny models that see, and a conversation with pictures. After a change, run record_towers.py."""

import json
import shutil
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from PIL import Image

import skainet
import tiny
from tiny import checkpoints, weights

N_ANSWER_TOKENS = 4


@dataclass(frozen=True)
class Processor:
    """What lies beside the weights: a vocabulary, with more special tokens from id 384 on."""

    vocabulary: str
    tokens: dict
    """By the name that tokenizer_config.json gives each."""
    marker: str
    """What the chat template writes for a picture."""
    images: dict
    """preprocessor_config.json."""
    options: dict = field(default_factory=dict)
    """processor_config.json."""


HALF = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
QWEN = Processor(
    "qwen35",
    {
        "vision_bos_token": "<|vision_start|>",
        "vision_eos_token": "<|vision_end|>",
        "image_token": "<|image_pad|>",
        "video_token": "<|video_pad|>",
    },
    "<|vision_start|><|image_pad|><|vision_end|>",
    {
        "image_processor_type": "Qwen2VLImageProcessor",
        "size": {"shortest_edge": 512, "longest_edge": 2560},
        "patch_size": 4,
        "temporal_patch_size": 2,
        "merge_size": 2,
        "image_mean": [0.4, 0.5, 0.6],
        "image_std": [0.3, 0.25, 0.2],
    },
)
GEMMA3 = Processor(
    "gemma",
    {
        "boi_token": "<start_of_image>",
        "eoi_token": "<end_of_image>",
        "image_token": "<image_soft_token>",
    },
    "<start_of_image>",
    {
        "image_processor_type": "Gemma3ImageProcessor",
        "size": {"height": 32, "width": 32},
        "image_seq_length": 16,
        **HALF,
    },
    {"image_seq_length": 16},
)
GEMMA4 = Processor(
    "gemma",
    {
        "boi_token": "<|image>",
        "eoi_token": "<image|>",
        "image_token": "<|image|>",
        "boa_token": "<|audio>",
        "eoa_token": "<audio|>",
        "audio_token": "<|audio|>",
    },
    "<|image|>",
    {
        "image_processor_type": "Gemma4ImageProcessor",
        "patch_size": 4,
        "max_soft_tokens": 70,
        "pooling_kernel_size": 3,
        "image_mean": [0.0] * 3,
        "image_std": [1.0] * 3,
    },
)

TOWER = {"hidden_size": 64, "intermediate_size": 96}
QWEN_TOWER = TOWER | {"depth": 3, "num_heads": 2, "patch_size": 4, "num_position_embeddings": 25}
SIGLIP = TOWER | {"num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 4}
GEMMA4_TOWER = SIGLIP | {"num_key_value_heads": 2, "head_dim": 32, "position_embedding_size": 210}
MROPE = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [6, 5, 5]}
QWEN3_VL = {"head_dim": 32, "num_hidden_layers": 3, "rope_parameters": MROPE}
LARGE_GEMMA4 = {
    "use_bidirectional_attention": "vision",
    "hidden_size_per_layer_input": 0,
    "num_kv_shared_layers": 0,
    "sliding_window": 30,
}


def _text(name, **changes):
    """The settings of a tiny text model, with room for the new tokens."""
    config = tiny.definition(name)["config"] | {"vocab_size": 392} | changes
    return {key: config[key] for key in config if key not in ("architectures", "model_type")}


def _qwen(model_type, text, deepstack=None):
    tower = QWEN_TOWER | {"out_hidden_size": text["hidden_size"]}
    tower |= {"deepstack_visual_indexes": deepstack} if deepstack else {}
    ids = {"vision_start_token_id": 384, "vision_end_token_id": 385, "image_token_id": 386}
    return model_type, QWEN, text | {"pad_token_id": 382, "eos_token_id": 383}, tower, ids


def _gemma4(model_type, tower, **changes):
    text = _text("gemma4", vocab_size_per_layer_input=392, **changes)
    ids = {"boi_token_id": 384, "eoi_token_id": 385, "image_token_id": 386}
    return model_type, GEMMA4, text, tower, ids


# For each: the model type, the processor, the settings of the decoder and the tower, and others.
MODELS = {
    "qwen3-vl": _qwen("qwen3_vl", _text("qwen3", **QWEN3_VL), [0, 2]),
    "qwen3-vl-moe": _qwen("qwen3_vl_moe", _text("qwen3-moe", **QWEN3_VL), [1]),
    "qwen35": _qwen("qwen3_5", _text("qwen35")),
    "qwen35-moe": _qwen("qwen3_5_moe", _text("qwen35-moe")),
    "gemma3": (
        "gemma3",
        GEMMA3,
        _text("gemma3"),
        SIGLIP | {"image_size": 32, "vision_use_head": False},
        {"mm_tokens_per_image": 16, "image_token_index": 386},
    ),
    "gemma4-small": _gemma4("gemma4", GEMMA4_TOWER | {"use_clipped_linears": True}),
    "gemma4-large": _gemma4("gemma4", GEMMA4_TOWER | {"standardize": True}, **LARGE_GEMMA4),
    "gemma4-unified": _gemma4(
        "gemma4_unified",
        {"mm_embed_dim": 96, "output_proj_dims": 96, "patch_size": 4, "mm_posemb_size": 70},
        **LARGE_GEMMA4,
    ),
}


def case(name):
    model_type, _, text, tower, others = MODELS[name]
    tied = {"tie_word_embeddings": text["tie_word_embeddings"]}
    settings = {"text_config": text, "vision_config": tower, **others, **tied}
    return checkpoints.Case(model_type, settings, "AutoModelForImageTextToText", score_spread=2.5)


def picture(width, height):
    """Smooth patches of colour, which no resizing turns into grey."""
    colours = weights.generator(f"{width} by {height}").randint(0, 256, (5, 6, 3), np.uint8)
    return Image.fromarray(colours).resize((width, height), Image.Resampling.BILINEAR)


def asking(*parts):
    """A user's message of texts and pictures."""
    kinds = ("text" if isinstance(part, str) else "image" for part in parts)
    content = [{"type": kind, kind: part} for kind, part in zip(kinds, parts, strict=True)]
    return {"role": "user", "content": content}


def conversation():
    """Pictures that are too large, too small and just right: adjacent, and in a later turn."""
    return [
        asking("Compare these:\n", picture(150, 67), picture(9, 20), "\nWhich is larger?"),
        {"role": "assistant", "content": "The first."},
        asking(picture(32, 40), "What does this show?"),
    ]


def pixel_sums(values):
    """The sums of the values and of their squares, which no order and no padding changes."""
    values = np.float64(values)
    return np.array([values.sum(), np.square(values).sum()])


def write_processor(name, folder):
    """Write the tokenizer, the chat template and the processor's settings."""
    processor = MODELS[name][1]
    shutil.copytree(tiny.HERE / "vocabularies" / processor.vocabulary, folder, dirs_exist_ok=True)
    if processor is GEMMA4:
        (folder / "tokenizer.model").unlink()
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    options = json.loads((folder / "tokenizer_config.json").read_bytes())
    for i, token in enumerate(processor.tokens.values(), 384):
        tokenizer["added_tokens"].append(tokenizer["added_tokens"][0] | {"id": i, "content": token})
    options["added_tokens_decoder"] = {
        token["id"]: {key: token[key] for key in token if key != "id"}
        for token in tokenizer["added_tokens"]
    }
    files = {
        "tokenizer.json": tokenizer,
        "tokenizer_config.json": options | {"extra_special_tokens": processor.tokens},
        "preprocessor_config.json": processor.images,
        "processor_config.json": processor.options,
    }
    for file, content in files.items():
        (folder / file).write_text(json.dumps(content))
    (folder / "chat_template.jinja").write_text(_TEMPLATE.replace("MARKER", processor.marker))


_TEMPLATE = (
    "{{ bos_token or '' }}{% for message in messages %}{{ message.role }}: "
    "{% if message.content is string %}{{ message.content }}{% else %}"
    "{% for part in message.content %}"
    "{% if part.type == 'image' %}MARKER{% else %}{{ part.text }}{% endif %}"
    "{% endfor %}{% endif %}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)


@cache
def model(name):
    """The SafeTensors folder, which all tests share, and what transformers made of `conversation`.

    That is the `ids` of the prompt, the logits of each token of the greedy answer in `outputs`,
    and in `pixels` the `pixel_sums` of all pictures.
    """
    folder = tiny.scratch("towers") / name
    write_processor(name, folder)
    checkpoints.write(f"seeing {name}", case(name), folder)
    return folder, dict(np.load(checkpoints.reference_path(f"seeing {name}")))


@cache
def converted(name):
    """The model as our converter writes it, with its projector beside it. All tests share it."""
    folder = tiny.scratch("towers") / f"{name}-gguf"
    folder.mkdir(parents=True)
    return skainet.convert(model(name)[0], folder / "m.gguf")
