"""The merges of a BPE vocabulary, as a table.

Llama 3 has 280,000. A string for each would take 25 MB and a tenth of the time to the first token,
so they come as a few long texts.
"""

from collections.abc import Iterable, Mapping
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from skainet.formats.files import quoted
from skainet.formats.gguf.strings import END
from skainet.formats.vocabulary.description import damaged_tokenizer


def merge_table(texts: Iterable[str], ids: Mapping[str, int]) -> NDArray[np.int32]:
    """`Vocabulary.merges`, from texts in which each merge is "left right" and then END."""
    return np.concatenate([np.empty((0, 2), np.int32), *(_rows(t, ids) for t in texts if t)])


def _rows(text: str, ids: Mapping[str, int]) -> NDArray[np.int32]:
    characters = np.array([text]).view(np.uint32)
    marks = np.flatnonzero((characters == ord(" ")) | (characters == ord(END)))
    is_end = characters[marks] == ord(END)
    is_first = np.roll(is_end, 1)  # the mark that cuts a merge; its end, if it has no space
    starts = np.append(0, marks[is_end][:-1] + 1)
    joined = np.delete(characters, marks[is_first & ~is_end])
    spellings = joined.view(f"U{len(joined)}").item().split(END)
    tokens = np.fromiter(map(ids.get, spellings, repeat(-1)), np.int32, len(starts))
    if (is_faulty := (tokens < 0) | is_end[is_first]).any():
        faulty = text.split(END)[is_faulty.argmax()]
        raise damaged_tokenizer(f"the merge {quoted(faulty)} makes no token")
    return np.stack([tokens, marks[is_first] - starts], axis=1, dtype=np.int32)
