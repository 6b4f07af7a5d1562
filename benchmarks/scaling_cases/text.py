"""Tokenizers, chat templates and grammars."""

from collections.abc import Iterator
from functools import cache, partial

import skainet
from scaling_cases import inputs
from scaling_cases.case import Case, tenfold
from scaling_cases.models import Models

_TEXTS = {
    "prose": inputs.prose,
    "one word": inputs.word,
    "Chinese": inputs.chinese,
    "emoji": inputs.emoji,
    "spaces": lambda n: " " * n,
}
_SCHEMAS = {
    "properties": (1000, inputs.wide_schema),
    "values of an enum": (5000, inputs.enum_schema),
    "definitions": (500, inputs.linked_schema),
    "levels": (20, inputs.deep_schema),
}
_TEMPLATES = ("qwen3", "gemma4", "gpt-oss", "mistral", "phi3")


def cases(models: Models) -> Iterator[Case]:
    yield from _tokenizer_cases(models)
    for template in _TEMPLATES:
        yield from _template_cases(models, template)
    yield from _grammar_cases(models)


def _tokenizer_cases(models: Models) -> Iterator[Case]:
    def encode(text: str) -> list[int]:
        return models.real.tokenizer.encode(text)

    def decode(ids: list[int]) -> str:
        return models.real.tokenizer.decode(ids)

    for kind, make in _TEXTS.items():
        yield tenfold(f"encode, {kind}", 200_000, "characters", make, encode)
    yield tenfold("decode", 100_000, "tokens", lambda n: encode(inputs.prose(5 * n))[:n], decode)


def _template_cases(models: Models, template: str) -> Iterator[Case]:
    @cache
    def model() -> skainet.Model:
        return models.load(models.with_template(template), threads=1)

    def render(messages: object, tools: list[dict] | None = None) -> None:
        model().apply_chat_template(messages, tools=tools)

    def render_loop(messages: list[dict]) -> None:
        render(messages, inputs.tools(1))

    name = f"apply_chat_template, {template}"
    yield tenfold(name, 5000, "messages", inputs.conversation, render)
    yield tenfold(name, 2000, "calls and results", inputs.tool_loop, render_loop)
    yield tenfold(name, 500, "tools", inputs.tools, partial(render, "Go."))


def _grammar_cases(models: Models) -> Iterator[Case]:
    def answer(option: str, value: object, **more: object) -> None:
        models.tiny.chat("Go.", max_tokens=20, reasoning=False, **{option: value}, **more)

    def alternatives(n: int) -> str:
        return "|".join(inputs.word(8) for _ in range(n))

    for unit, (size, make) in _SCHEMAS.items():
        yield tenfold("chat, json_schema", size, unit, make, partial(answer, "json_schema"))
    yield tenfold("chat, regex", 5000, "alternatives", alternatives, partial(answer, "regex"))
    required = partial(answer, "tools", tool_choice="required")
    yield tenfold("chat, a required call", 80, "tools", inputs.tools, required)
