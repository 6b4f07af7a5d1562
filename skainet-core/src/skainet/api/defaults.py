"""The sampling defaults that a model's files give."""

import logging

from skainet.engine.options import SamplingOptions
from skainet.errors import ArgumentError
from skainet.formats.checkpoint import Checkpoint

_log = logging.getLogger(__name__)
GGUF_SUPPRESS_KEY = "tokenizer.ggml.suppress_tokens"
GGUF_SAMPLING_KEYS = {
    "temperature": "general.sampling.temp",
    "top_k": "general.sampling.top_k",
    "top_p": "general.sampling.top_p",
    "min_p": "general.sampling.min_p",
    "repetition_penalty": "general.sampling.penalty_repeat",
}


def default_sampling(checkpoint: Checkpoint, n_vocab: int) -> SamplingOptions:
    """Read the defaults from generation_config.json or GGUF's metadata, and skip invalid ones."""
    published = checkpoint.side_files.get("generation_config.json", {})
    given = {
        name: published.get(name, checkpoint.config.get(key))
        for name, key in GGUF_SAMPLING_KEYS.items()
    }
    if published.get("do_sample") is False:
        given["temperature"] = 0
    suppressed = [token for token in suppressed_tokens(checkpoint) if token < n_vocab]
    options = SamplingOptions(suppress_tokens=suppressed)
    for name, value in given.items():
        try:
            options = options.updated({name: value}, n_vocab)
        except ArgumentError as error:  # some files say "off" with -1
            _log.info("Ignoring a sampling default of %s: %s", checkpoint.name, error)
    return options


def suppressed_tokens(checkpoint: Checkpoint) -> list[int]:
    """The ids that the model must never write, such as those that stand for an image."""
    published = checkpoint.side_files.get("generation_config.json", {})
    listed = published.get("suppress_tokens", checkpoint.config.get(GGUF_SUPPRESS_KEY))
    tokens = listed if isinstance(listed, list) else []
    return [token for token in tokens if type(token) is int and 0 <= token < 2**31]
