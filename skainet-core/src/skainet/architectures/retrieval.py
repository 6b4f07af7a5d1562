"""What an embedder or a reranker does outside its graph: to texts before, and to results after."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from skainet.architectures.config import ConfigValue

MESSAGE_FORMATS = ("none", "flat", "structured")
SCORE_ACTIVATIONS = ("identity", "sigmoid", "tanh")
_USUAL_PROMPTS = {"query": "", "document": ""}
"""Every model answers to these names, as in sentence-transformers."""


@dataclass(frozen=True, kw_only=True)
class RetrievalSettings:
    """The settings that sentence-transformers keeps with a model."""

    prompts: Mapping[str, str] = field(default_factory=_USUAL_PROMPTS.copy)
    """By name, what may be put before a text, or before the query of a pair."""
    default_prompt_name: str | None = None
    pools_prompt: bool = True
    """Whether the prompt's tokens count in the pooled vector."""
    lowercase: bool = False
    message_format: str = "none"
    """Whether texts go through the chat template, as strings ("flat") or as lists of parts."""
    adds_generation_prompt: bool = False
    dimensions: int | None = None
    """How many of a vector's first columns are kept by default."""
    score_tokens: tuple[int, ...] = ()
    """For a reranker that answers with a token: the id for yes, and any for no."""
    score_activation: str = "sigmoid"


def read_settings(config: ConfigValue, n_vocab: int) -> RetrievalSettings:
    """Read the settings from GGUF's keys, all of which are our own."""
    names, texts = _texts(config["prompt_names"]), _texts(config["prompts"])
    if len(names) != len(texts):
        config["prompts"].reject(f"a list of {len(names)} texts")
    prompts = _USUAL_PROMPTS | dict(zip(names, texts, strict=True))
    default, tokens = config["default_prompt_name"], config["score_tokens"]
    token_entries = tokens.items() if tokens.given else []
    if len(token_entries) > 2:
        tokens.reject("one or two token ids")
    return RetrievalSettings(
        prompts=prompts,
        default_prompt_name=default.choice(prompts) if default.given else None,
        pools_prompt=config["pooling_includes_prompt"].flag(True),
        lowercase=config["lowercase"].flag(False),
        message_format=config["message_format"].choice(MESSAGE_FORMATS, "none"),
        adds_generation_prompt=config["add_generation_prompt"].flag(False),
        dimensions=config["default_dimensions"].count(0) or None,
        score_tokens=tuple(entry.count(0, most=n_vocab - 1) for entry in token_entries),
        score_activation=config["score_activation"].choice(SCORE_ACTIVATIONS, "sigmoid"),
    )


def _texts(stated: ConfigValue) -> list[str]:
    entries = stated.items() if stated.given else []
    return [e.value if isinstance(e.value, str) else e.reject("a text") for e in entries]
