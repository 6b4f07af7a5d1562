"""Pictures as files, and what the tiny SmolVLM says of them through the Python API."""

import base64
import io
from functools import cache

import numpy as np
from PIL import Image

import skainet
from tiny import idefics3

QUESTION = "What is it?"
N_TOKENS = 8


@cache
def photo(seed, kind="PNG", size=(60, 40)):
    """A file's bytes. The picture is noise around a colour of its own."""
    rng = np.random.default_rng(seed)
    pixels = rng.integers(0, 100, (*size[::-1], 3), np.uint8) + rng.integers(0, 156, 3, np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), kind, quality=100)
    return file.getvalue()


def in_base64(data):
    return base64.b64encode(data).decode()


def data_url(data):
    return "data:image/png;base64," + in_base64(data)


def asking(*files, text=QUESTION):
    parts = [{"type": "image", "image": file} for file in files]
    return {"role": "user", "content": [*parts, {"type": "text", "text": text}]}


def answer(*messages):
    with skainet.load(idefics3.model()[0], threads=1) as model:
        return model.chat(messages, temperature=0, max_tokens=N_TOKENS)
