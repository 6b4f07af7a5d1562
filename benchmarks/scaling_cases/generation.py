"""The calls of a model that generates."""

import asyncio
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np

import skainet
from scaling_cases import inputs
from scaling_cases.case import Case, tenfold
from scaling_cases.models import REPLY_KINDS, Models, replying
from tiny import photos

_SAMPLERS: dict[str, dict[str, Any]] = {
    "greedy": {"temperature": 0},
    "temperature": {"temperature": 1},
    "top_k": {"top_k": 500},
    "top_p": {"top_p": 0.9},
    "min_p": {"min_p": 0.001},
    "penalties": {"repetition_penalty": 1.1, "frequency_penalty": 0.1},
    "logit_bias": {"logit_bias": dict.fromkeys(range(300), -1)},
    "logprobs": {"logprobs": 20},
}


def cases(models: Models) -> Iterator[Case]:
    yield from _real_cases(models)
    yield from _reply_cases(models)
    yield from _batch_cases(models)
    yield from _sampler_cases(models)
    yield from _picture_cases(models)
    weight = np.ones((1024, 1024), np.float32)
    yield tenfold("matmul", 1000, "rows", lambda n: weight[:n], lambda x: skainet.matmul(x, weight))


def _new_tokens(n: int) -> dict[str, Any]:
    return {"max_tokens": n, "ignore_eos": True}


def _real_cases(models: Models) -> Iterator[Case]:
    def ids(n: int) -> list[int]:
        models.real.clear_cache()
        return models.real.tokenizer.encode(inputs.prose(8 * n))[:n]

    def chat(options: dict[str, Any]) -> None:
        models.real.chat("Hello", speculate=False, **options)

    def generate(prompt: list[int]) -> None:
        models.real.generate(prompt, max_tokens=1)

    yield tenfold("generate", 2000, "prompt tokens", ids, generate)
    yield tenfold("chat", 300, "new tokens", _new_tokens, chat)
    yield tenfold("logits", 1000, "tokens", ids, lambda prompt: models.real.logits(prompt))


def _reply_cases(models: Models) -> Iterator[Case]:
    calls: dict[str, Callable[..., object]] = {
        "stream": lambda **options: list(models.tiny.stream("Go.", **options)),
        "agenerate": lambda **options: asyncio.run(models.tiny.agenerate("Go.", **options)),
        "achat": lambda **options: asyncio.run(models.tiny.achat("Go.", **options)),
    }
    for name, call in calls.items():
        yield tenfold(name, 2000, "new tokens", _new_tokens, lambda given, f=call: f(**given))

    def stream_chat(kind: str, n_tokens: int, **options: Any) -> None:
        with replying(kind, n_tokens) as tools:
            list(models.tiny.stream_chat("Go.", tools=tools, **options))

    def stops(n: int) -> list[str]:
        return [inputs.word(12) for _ in range(n)]

    def with_stops(stop: list[str]) -> None:
        stream_chat("text", 500, stop=stop)

    for kind in REPLY_KINDS:
        yield tenfold(f"stream_chat, {kind}", 2000, "new tokens", int, partial(stream_chat, kind))
    required = partial(stream_chat, "a call", tool_choice="required", reasoning=False)
    yield tenfold("stream_chat, a required call", 2000, "new tokens", int, required)
    yield tenfold("stream_chat", 1000, "stop strings", stops, with_stops)


def _batch_cases(models: Models) -> Iterator[Case]:
    def lines(n: int) -> list[str]:
        models.tiny.clear_cache()
        return inputs.lines(n)

    def read(streams: list[skainet.Stream]) -> None:
        for stream in streams:
            list(stream)

    calls: dict[str, Callable[[list[str]], object]] = {
        "generate_batch": lambda texts: models.tiny.generate_batch(texts),
        "chat_batch": lambda texts: models.tiny.chat_batch(texts),
        "stream_batch": lambda texts: read(models.tiny.stream_batch(texts)),
        "stream_chat_batch": lambda texts: read(models.tiny.stream_chat_batch(texts)),
        "score": lambda texts: models.tiny.score(inputs.prose(2000), texts),
        "choose": lambda texts: models.tiny.choose(inputs.prose(2000), texts),
    }
    for name, call in calls.items():
        yield tenfold(name, 1500, "texts", lines, call)
    yield tenfold(
        "stream_batch", 4000, "choices", int, lambda n: read(models.tiny.stream_batch(["Go."], n=n))
    )
    yield tenfold(
        "perplexity", 100_000, "tokens", inputs.prose, lambda t: models.tiny.perplexity(t)
    )

    def echo(prompt: str) -> None:
        models.tiny.generate(prompt, prompt_logprobs=5)

    yield tenfold("generate, prompt_logprobs", 5000, "prompt tokens", inputs.word, echo)


def _sampler_cases(models: Models) -> Iterator[Case]:
    @cache
    def model(n_vocab: int) -> skainet.Model:
        return models.load(models.random(n_vocab=n_vocab), threads=1, quantize="Q8_0")

    def sample(options: dict[str, Any], model: skainet.Model) -> None:
        model.generate("Go.", seed=0, speculate=False, **_new_tokens(50), **options)

    for name, options in _SAMPLERS.items():
        call = partial(sample, options)
        yield tenfold(f"generate, {name}", 260_000, "tokens of vocabulary", model, call)


def _picture_cases(models: Models) -> Iterator[Case]:
    def look(files: list[bytes]) -> None:
        models.seeing.clear_cache()
        models.seeing.chat([photos.asking(*files)], max_tokens=1)

    def looked_at(megapixels: int) -> list[bytes]:
        look(files := [inputs.photo(megapixels)])
        return files

    def ask_again(files: list[bytes]) -> None:
        models.seeing.chat([photos.asking(*files, text="Why?")], max_tokens=1)

    def count(files: list[bytes]) -> None:
        models.seeing.apply_chat_template([photos.asking(*files)])

    yield tenfold("read_image", 40, "megapixels", inputs.photo, skainet.read_image)
    yield tenfold("chat, a photo", 40, "megapixels", lambda n: [inputs.photo(n)], look)
    yield tenfold("chat, the same photo again", 40, "megapixels", looked_at, ask_again)
    yield tenfold(
        "apply_chat_template", 100, "pictures", lambda n: list(map(photos.photo, range(n))), count
    )
