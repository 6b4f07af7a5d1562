"""A model's tokenizer, without its weights."""

from skainet.formats import Source, open_vocabulary
from skainet.text.tokens.tokenizer import Tokenizer


def load_tokenizer(source: Source) -> Tokenizer:
    """The tokenizer of any source that `load` takes, or of a file or folder that has no weights."""
    return Tokenizer(open_vocabulary(source))
