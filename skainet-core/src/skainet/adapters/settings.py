"""Reads adapter_config.json, and refuses the kinds of adapter that cannot be merged."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from skainet.errors import UnsupportedModelError
from skainet.formats.files import damaged, quoted, read_json

_LARGEST_NUMBER = 3e38  # of float32, in which a scale is used
_NOT_MERGED = ("alora_invocation_tokens", "layer_replication", "trainable_token_indices")
_VARIANT = re.compile(r"use_\w+|\w+_config")
"""How peft names the switch of a variant of LoRA. One that we do not know is refused."""
_KNOWN_VARIANTS = re.compile(
    r"use_(dora|rslora)|(astra|corda|eva|loftq|lora_ga|megatron|runtime|velora)_config"
)
"""Those that are honoured, and those that concern only the training or `init_lora_weights`."""
_PLAIN_STARTS = ("gaussian", "eva", "orthogonal", "mica", "nora")
"""The values of `init_lora_weights` that leave the base model's weights as they are."""


@dataclass(frozen=True)
class LoraSettings:
    """The keys of peft's `LoraConfig`.

    `fan_in_fan_out` is not read: peft applies it to GPT-2's Conv1D alone, which no family has.
    """

    path: Path
    keys: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> "LoraSettings":
        keys = read_json(path)
        if str(kind := keys.get("peft_type", "LORA")).upper() != "LORA":
            raise UnsupportedModelError(
                f"{path} has the peft_type {quoted(kind)}; only LoRA adapters can be merged."
            )
        for key in filter(keys.get, keys):
            is_unknown = _VARIANT.fullmatch(key) and not _KNOWN_VARIANTS.fullmatch(key)
            if is_unknown or key in _NOT_MERGED:
                raise UnsupportedModelError(f"{path} sets {key[:200]}, which cannot be merged.")
        start = keys.get("init_lora_weights")
        if isinstance(start, str) and start.lower() not in _PLAIN_STARTS:
            raise UnsupportedModelError(
                f"{path} has init_lora_weights={quoted(start)}, which changes the base model too; "
                "save it as a plain LoRA, with peft's path_initial_model_for_weight_conversion."
            )
        return cls(path, keys)

    def flag(self, key: str) -> bool:
        return bool(self.keys.get(key))

    def names(self, key: str) -> list[str]:
        """A list of modules or parameters. A regular expression in its place gives none."""
        names = self.keys.get(key)
        return list(map(str, names)) if isinstance(names, list) else []

    @property
    def covers_all_layers(self) -> bool:
        """Whether every layer that has the targeted modules gets adapted."""
        targets = self.names("target_modules")
        is_limited = self.keys.get("layers_to_transform") is not None or any(
            re.search(r"(^|\.)\d", name) for name in targets
        )
        return bool(targets) and not (is_limited or self.flag("exclude_modules"))

    def rank(self, target: str) -> int:
        rank = self._number("r", "rank_pattern", target)
        if rank < 1 or rank != int(rank):
            raise damaged(self.path, f"the rank of {target} is {rank}")
        return int(rank)

    def scale(self, target: str) -> float:
        """What the product of a module's or a parameter's two factors is multiplied by."""
        alpha, rank = self._number("lora_alpha", "alpha_pattern", target), self.rank(target)
        return alpha / (math.sqrt(rank) if self.flag("use_rslora") else rank)

    def _number(self, key: str, exceptions: str, target: str) -> float:
        """The value of the first pattern that matches the end of `target`, or else the key's."""
        try:
            patterns = (self.keys.get(exceptions) or {}).items()
            found = (value for each, value in patterns if re.match(rf"(.*\.)?({each})$", target))
            number = float(next(found, self.keys.get(key, 8)))
        except (AttributeError, OverflowError, TypeError, ValueError, re.error):
            number = math.nan
        if not abs(number) < _LARGEST_NUMBER:
            raise damaged(self.path, f"its {key} or {exceptions} gives no number for {target}")
        return number
