"""The model's own probabilities, before any temperature, penalty or mask."""

import math
from dataclasses import dataclass

from skainet.engine.job import Results
from skainet.errors import ModelFileError
from skainet.text import Tokenizer


@dataclass(frozen=True, slots=True)
class TokenLogprob:
    """A token with its natural-log probability, and the likeliest tokens at its position."""

    token: int
    logprob: float
    bytes: bytes
    """The token's spelling, which may be part of a character."""
    top: "tuple[TokenLogprob, ...]" = ()

    @property
    def text(self) -> str:
        return self.bytes.decode(errors="replace")


def not_finite(what: str) -> ModelFileError:
    """The error for results that hold NaN or infinity."""
    return ModelFileError(
        f"The model gave {what} that are not finite, so its weights are damaged; "
        "download or convert it again."
    )


def log_total(results: Results, row: int) -> float:
    """The log-sum-exp of a row's logits."""
    return float(results["totals"][row, 0])


def check_finite(results: Results, row: int) -> None:
    """Raise `ModelFileError` if a row's logits are not finite. Call it before reading them."""
    if not math.isfinite(log_total(results, row)):
        raise not_finite("logits")


def logprob(results: Results, row: int, token: int) -> float:
    """A token's natural-log probability in a row of results."""
    return min(0.0, float(results["logits"][row, token]) - log_total(results, row))


def token_logprob(
    results: Results, row: int, token: int, n_alternatives: int, tokenizer: Tokenizer
) -> TokenLogprob:
    """A token's `TokenLogprob`, with this many of the likeliest tokens."""

    def entry(token: int, top: tuple[TokenLogprob, ...] = ()) -> TokenLogprob:
        spelling = tokenizer.token_bytes(token, special=True)
        return TokenLogprob(token, logprob(results, row, token), spelling, top)

    return entry(token, tuple(map(entry, results["top_ids"][row, :n_alternatives].tolist())))
