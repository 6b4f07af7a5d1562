"""A vocabulary as GGUF's keys, checked by reading them back."""

from typing import Any

from skainet.errors import UnsupportedModelError
from skainet.formats.vocabulary import Vocabulary, from_gguf, to_gguf
from skainet.text.tokens.tokenizer import Tokenizer

_SAMPLE = "The theme of the day, in 2024: it's 12345 (x_y)!\n\n  Café 漢字"


def exported(vocabulary: Vocabulary) -> dict[str, Any]:
    """The tokenizer.* keys. They are refused unless they encode a sample as the source does."""
    keys = to_gguf(vocabulary)
    if Tokenizer(from_gguf(keys)).encode(_SAMPLE) != Tokenizer(vocabulary).encode(_SAMPLE):
        raise UnsupportedModelError(
            "The model cannot be converted, as its tokenizer would cut text into other tokens "
            "once written as GGUF; load it as it is."
        )
    return keys
