"""The settings of a checkpoint's image processor, read without building its tower."""

from skainet.architectures.config import ConfigValue
from skainet.formats import Checkpoint

MAX_SOFT_TOKENS = 1120


def processor_config(checkpoint: Checkpoint) -> ConfigValue:
    """The image processor's settings, which transformers 5 nests in the processor's."""
    old, new = (
        ConfigValue(checkpoint.side_files.get(name), str(checkpoint.path / name))
        for name in ("preprocessor_config.json", "processor_config.json")
    )
    return new["image_processor"] if new["image_processor"].given else old


def stated_picture_tokens(checkpoint: Checkpoint) -> int:
    """The budget of tokens that a tower's files set for a picture, or 0 if they set none."""
    in_projector = ConfigValue(checkpoint.config, str(checkpoint.path))[
        "clip.vision.max_soft_tokens"
    ]
    stated = in_projector.otherwise(processor_config(checkpoint)["max_soft_tokens"])
    return stated.count(0, most=MAX_SOFT_TOKENS)
