"""Log-probabilities in the two forms that OpenAI gives them."""

import codecs
from collections.abc import Iterable, Sequence

import skainet
from skainet_cli.server.wire import Json

_LEAST = -9999.0  # OpenAI's stand-in for minus infinity, which JSON lacks


def _spelled(data: bytes) -> str:
    """A token's text. Part of a character is escaped, so that different tokens stay different."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in data)


def _value(entry: skainet.TokenLogprob) -> float:
    return max(entry.logprob, _LEAST)


def _described(entry: skainet.TokenLogprob) -> Json:
    return {"token": _spelled(entry.bytes), "logprob": _value(entry), "bytes": list(entry.bytes)}


def token_logprobs(entries: Sequence[skainet.TokenLogprob] | None) -> list[Json]:
    """Logprobs in the form of OpenAI's chat, which Responses and Ollama share."""
    return [_described(e) | {"top_logprobs": list(map(_described, e.top))} for e in entries or ()]


def _alternatives(entry: skainet.TokenLogprob) -> dict[str, float]:
    """The likeliest tokens and the chosen one. Of two with one spelling, the likelier stands."""
    values: dict[str, float] = {}
    for candidate in (*entry.top, entry):
        values.setdefault(_spelled(candidate.bytes), _value(candidate))
    return values


class Offsets:
    """Where in a text, counted in characters, each of its tokens begins."""

    def __init__(self, tokenizer: skainet.Tokenizer, start: int) -> None:
        self._tokenizer, self._position = tokenizer, start
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

    def of(self, tokens: Iterable[int], text: str = "") -> list[int]:
        """The offsets of the next tokens. A control token takes room only if `text` spells it."""
        offsets = []
        for token in tokens:
            offsets.append(max(0, self._position))
            control = self._tokenizer.token_bytes(token, special=True).decode(errors="replace")
            data = self._tokenizer.token_bytes(token, special=text.startswith(control, offsets[-1]))
            self._position += len(self._decoder.decode(data))
        return offsets


def completion_logprobs(
    tokenizer: skainet.Tokenizer,
    tokens: Sequence[int],
    entries: Sequence[skainet.TokenLogprob | None],
    offsets: Sequence[int],
) -> Json:
    """Logprobs in the form of /v1/completions. A prompt's first token has no entry."""
    return {
        "tokens": [_spelled(tokenizer.token_bytes(token, special=True)) for token in tokens],
        "token_logprobs": [entry and _value(entry) for entry in entries],
        "top_logprobs": [entry and _alternatives(entry) for entry in entries],
        "text_offset": offsets,
    }
