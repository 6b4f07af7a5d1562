"""One description of a tokenizer, read from GGUF's metadata or from a folder's files."""

from skainet.formats.vocabulary.definitions import DEFINITION_FILES
from skainet.formats.vocabulary.description import BYTE_TOKENS, SPACE, TokenType, Vocabulary
from skainet.formats.vocabulary.folder import from_folder
from skainet.formats.vocabulary.gguf_keys import to_gguf
from skainet.formats.vocabulary.metadata import from_gguf
from skainet.formats.vocabulary.pretokenizers import PreTokenizer

__all__ = [
    "BYTE_TOKENS",
    "DEFINITION_FILES",
    "SPACE",
    "PreTokenizer",
    "TokenType",
    "Vocabulary",
    "from_folder",
    "from_gguf",
    "to_gguf",
]
