"""The bytes of text that a token's spelling stands for."""

from skainet.formats.vocabulary import SPACE

_HIDDEN = [byte for byte in range(256) if byte == 0x20 or not chr(byte).isprintable()]
BYTE_SPELLINGS = {b: chr(256 + _HIDDEN.index(b) if b in _HIDDEN else b) for b in range(256)}
"""GPT-2's character for each byte: itself if visible in Latin-1, else one from U+0100 on."""
_BYTES = {ord(spelling): byte for byte, spelling in BYTE_SPELLINGS.items()}


def from_byte_spelling(spelling: str) -> bytes:
    """Read a token of byte-level BPE."""
    try:
        return spelling.translate(_BYTES).encode("latin-1")
    except UnicodeEncodeError:  # an added token that its file calls normal
        return spelling.encode(errors="replace")


def from_spaced_spelling(spelling: str) -> bytes:
    """Read a token in which SentencePiece's sign stands for a space."""
    return spelling.replace(SPACE, " ").encode(errors="replace")
