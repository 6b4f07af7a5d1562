"""Tokens to text, one at a time."""

import codecs
from collections.abc import Collection, Sequence

from skainet.text.tokens.tokenizer import Tokenizer


class Detokenizer:
    """Gives the text of each new token, holding back the bytes of an unfinished character.

    `after` is the prompt whose text the tokens continue. Without one they start a text, as a chat
    answer does, and lose the space that SentencePiece puts before the first word. Control tokens
    give no text, except for `markers`.
    """

    def __init__(
        self, tokenizer: Tokenizer, *, after: Sequence[int] = (), markers: Collection[int] = ()
    ) -> None:
        self._token_bytes = tokenizer.token_bytes
        self._markers = markers
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        has_text = any(map(tokenizer.token_bytes, after))
        self._drop_space = tokenizer.vocabulary.adds_space and not has_text
        # A prompt given as ids may end inside a character, which has at most four bytes.
        self._utf8.decode(b"".join(map(tokenizer.token_bytes, after[-3:])))

    def push(self, token: int) -> str:
        """The text that `token` completes, which may be empty."""
        data = self._token_bytes(token, special=token in self._markers)
        if self._drop_space and data:
            self._drop_space = False
            data = data.removeprefix(b" ")
        return self._utf8.decode(data)

    def finish(self) -> str:
        """U+FFFD if the last character was cut off, else nothing."""
        return self._utf8.decode(b"", final=True)
