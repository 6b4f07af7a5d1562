"""The sampling defaults that a model's files give."""

import logging

from skainet.engine.options import SamplingOptions
from skainet.errors import ArgumentError
from skainet.formats.checkpoint import Checkpoint

_log = logging.getLogger(__name__)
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
    options = SamplingOptions()
    for name, value in given.items():
        try:
            options = options.updated({name: value}, n_vocab)
        except ArgumentError as error:  # some files say "off" with -1
            _log.info("Ignoring a sampling default of %s: %s", checkpoint.name, error)
    return options
