"""The names of a sequence's entries: hashes of everything that their contents depend on."""

import hashlib

from skainet.graph import PAGE_TOKENS
from skainet.runtime.caches.prefixes import KeyedTokens


class EntryNames:
    """A hash chain over a sequence's pages, so that sequences name their common prefix alike.

    Names are equal only where `shared_length` would let the sequences share.
    """

    def __init__(self, model_digest: bytes, sequence: KeyedTokens) -> None:
        self._sequence = sequence
        salt = sequence.key.salt.encode(errors="surrogatepass")
        self._chain = [hashlib.sha256(model_digest + salt).digest()]  # after 0, 1, 2... pages

    def name(self, table: int, end: int) -> str:
        """The name of the block of table number `table` that was written up to position `end`."""
        page = (end - 1) // PAGE_TOKENS
        while (n_hashed := len(self._chain) - 1) < page:
            self._chain.append(self._digest(n_hashed, (n_hashed + 1) * PAGE_TOKENS))
        return hashlib.sha256(self._digest(page, end) + bytes([table])).hexdigest()

    def _digest(self, page: int, end: int) -> bytes:
        start, tokens = page * PAGE_TOKENS, self._sequence.tokens
        digest = hashlib.sha256(self._chain[page] + bytes([end - start]))
        digest.update(tokens[start:end])
        for span in self._sequence.key.spans:
            if start <= span.start < end:
                digest.update(repr(span).encode())
                if span.is_atomic:  # its first rows can depend on its last
                    digest.update(tokens[span.start : span.end])
        return digest.digest()
