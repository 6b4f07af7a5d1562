"""Tokenizes one long text with each of many endings, without reading it again for each."""

from skainet.text.tokens.tokenizer import Tokenizer

_TAIL = 256
"""How many characters at the end of the text are tokenized with an ending."""


class Joiner:
    """Gives the ids of `text + ending`. An ending may change the last few tokens of the text."""

    def __init__(self, tokenizer: Tokenizer, text: str) -> None:
        self._encode, self._text = tokenizer.encode, text
        self.ids = self._encode(text)
        """Those of the text alone."""
        self._tail_ids = self._encode(text[-_TAIL:])

    def joined(self, ending: str) -> list[int]:
        """Tokenize the tail with the ending, or the whole text if that could come out otherwise.

        The tail will do if its second half has the same tokens as in the whole text, and if the
        ending changes no more than its last quarter.
        """
        tail, ids = self._tail_ids, self.ids
        half, quarter = len(tail) // 2, len(tail) // 4
        if quarter > 2 and tail[-half:] == ids[-half:]:
            longer, n_kept = self._encode(self._text[-_TAIL:] + ending), len(tail) - quarter
            if longer[:n_kept] == tail[:n_kept]:
                return ids[:-quarter] + longer[n_kept:]
        return self._encode(self._text + ending)
