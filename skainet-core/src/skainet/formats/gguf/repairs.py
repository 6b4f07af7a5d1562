"""Mends the tokenizer keys that published GGUFs get wrong, above all those in Ollama's store."""

from collections import ChainMap
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from skainet.errors import ModelFileError
from skainet.formats.vocabulary.description import BYTE_TOKENS, TokenType
from skainet.formats.vocabulary.gguf_keys import GGUF_PREFIX, TEMPLATE_KEY
from skainet.formats.vocabulary.pretokenizers import infer_name

_BYTE_TOKENS = frozenset(BYTE_TOKENS)
_PRE_BY_ARCHITECTURE = {"lfm2": "lfm2", "qwen35": "qwen35", "qwen": "qwen2"}

# Ollama keeps a model's template outside its GGUF. Tools are described in the system prompt.
_GEMMA_TEMPLATE = r"""
{%- set system = messages[0].content + '\n\n' if messages[0].role == 'system' else '' %}
{{- bos_token }}
{%- for message in messages[1 if system else 0:] %}
    {{- '<start_of_turn>' + ('model' if message.role == 'assistant' else 'user') + '\n' }}
    {{- (system if loop.first else '') + message.content | trim + '<end_of_turn>\n' }}
{%- endfor %}
{{- '<start_of_turn>model\n' if add_generation_prompt }}"""
_GEMMA4_TEMPLATE = r"""
{%- set has_system = messages[0].role == 'system' %}
{{- bos_token }}
{%- if has_system or enable_thinking %}
    {{- '<|turn>system\n' + ('<|think|>\n' if enable_thinking else '') }}
    {{- (messages[0].content | trim if has_system else '') + '<turn|>\n' }}
{%- endif %}
{%- for message in messages[1 if has_system else 0:] %}
    {{- '<|turn>' + ('model' if message.role == 'assistant' else 'user') + '\n' }}
    {{- message.content | trim + '<turn|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|turn>model\n' + ('' if enable_thinking else '<|channel>thought\n<channel|>') }}
{%- endif %}"""
_TEMPLATES = {"<|turn>": _GEMMA4_TEMPLATE, "<start_of_turn>": _GEMMA_TEMPLATE}


def repaired(metadata: Mapping[str, Any]) -> Mapping[str, Any]:
    """The metadata as the model needs it. That of a sound file is returned as it is."""
    file = _File(metadata)
    repairs = _gemma4_keys(file) | _pre_tokenizer(file) | _template(file)
    return ChainMap(repairs, metadata) if repairs else metadata  # type: ignore[arg-type]


class _File:
    """A file's tokenizer keys, unchecked. Its tokens are read only if a repair asks for them."""

    def __init__(self, metadata: Mapping[str, Any]) -> None:
        self.metadata = metadata
        self.architecture = str(metadata.get("general.architecture"))

    def __getitem__(self, name: str) -> Any:
        return self.metadata.get(GGUF_PREFIX + name)

    @cached_property
    def tokens(self) -> list[str]:
        tokens = self["tokens"]
        return list(map(str, tokens)) if isinstance(tokens, list) else []


def _gemma4_keys(file: _File) -> dict[str, Any]:
    """Early files switch off the BOS that Gemma 4 needs, and Ollama's type its bytes as text."""
    if "gemma4" not in (file["model"], file["pre"], file.architecture):
        return {}
    keys: dict[str, Any] = {"add_bos_token": True} if file["add_bos_token"] is False else {}
    types = file["token_type"]
    if isinstance(types, list) and TokenType.BYTE not in types and len(types) == len(file.tokens):
        keys["token_type"] = [
            int(TokenType.BYTE) if token in _BYTE_TOKENS else kind
            for token, kind in zip(file.tokens, types, strict=True)
        ]
    return {GGUF_PREFIX + name: value for name, value in keys.items()}


def _pre_tokenizer(file: _File) -> dict[str, Any]:
    """Converters write "default" for a pre-tokenizer that they do not recognise."""
    if file["model"] != "gpt2" or file["pre"] not in (None, "", "default"):
        return {}
    for family, name in _PRE_BY_ARCHITECTURE.items():
        if file.architecture.startswith(family):
            return {GGUF_PREFIX + "pre": name}
    if "<|eot_id|>" in file.tokens:  # Llama 3
        return {GGUF_PREFIX + "pre": "llama-bpe"}
    try:
        return {GGUF_PREFIX + "pre": infer_name(file.tokens)}
    except ModelFileError:
        return {}


def _template(file: _File) -> dict[str, Any]:
    """A Gemma's template, known by the token that starts a turn."""
    if TEMPLATE_KEY in file.metadata or not file.architecture.startswith("gemma"):
        return {}
    known = (source for marker, source in _TEMPLATES.items() if marker in file.tokens)
    return {TEMPLATE_KEY: source} if (source := next(known, None)) else {}
