"""Generated pictures of varied sizes and shapes, and transformers as a peer that looks at them."""

import random

from PIL import Image, ImageDraw

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
SIZES = [
    *((640, 480), (480, 640), (512, 512), (1920, 900), (333, 777), (64, 31)),
    *((3000, 700), (201, 999), (1025, 511), (97, 400), (800, 90), (2049, 1023)),
]
_COLOURS = ["red", "green", "blue", "orange", "purple", "black"]
_WORDS = ["OPEN", "TOTAL 42", "HELLO", "EXIT", "CAFE", "STOP"]


def picture(number: int) -> Image.Image:
    """A coloured shape over a word, on a pale ground."""
    rng, (width, height) = random.Random(number), SIZES[number % len(SIZES)]
    image = Image.new("RGB", (width, height), tuple(rng.randint(215, 255) for _ in range(3)))
    draw, radius = ImageDraw.Draw(image), min(width, height) // 4
    circle = (width // 2, height // 3, radius)
    draw.regular_polygon(circle, rng.choice([3, 4, 64]), fill=rng.choice(_COLOURS))
    word_at = (width // 2, height * 4 // 5)
    draw.text(word_at, rng.choice(_WORDS), "black", anchor="mm", font_size=radius * 3 // 4)
    return image


def asking(image: object, question: str = "Describe the image.") -> list[dict]:
    parts = [{"type": "image", "image": image}, {"type": "text", "text": question}]
    return [{"role": "user", "content": parts}]


class Transformers:
    """The reference, with its image processor for Pillow."""

    def __init__(self, folder: object, threads: int, dtype: str = "float32") -> None:
        import torch
        import transformers

        torch.set_num_threads(threads)
        images = transformers.Idefics3ImageProcessorPil.from_pretrained(folder)
        self.processor = transformers.AutoProcessor.from_pretrained(folder, image_processor=images)
        self._model = transformers.AutoModelForImageTextToText.from_pretrained(folder, dtype=dtype)

    def inputs(self, messages: list[dict]) -> dict:
        options = {"tokenize": True, "return_dict": True, "return_tensors": "pt"}
        return self.processor.apply_chat_template(messages, add_generation_prompt=True, **options)

    def answer(self, inputs: dict, n_tokens: int) -> list[int]:
        """The greedy tokens, without the one that ends the turn."""
        inputs = inputs.to(self._model.dtype)
        ids = self._model.generate(**inputs, do_sample=False, max_new_tokens=n_tokens)[0].tolist()
        answer = ids[inputs["input_ids"].shape[1] :]
        return [token for token in answer if token != self.processor.tokenizer.eos_token_id]
