"""A text's ids with an ending are those of the joined text, though only its tail is read again."""

import random

import pytest

from skainet.text.tokens.joining import Joiner

FRAGMENTS = ["the", " water", "ing", "'", "s", "1", "23", ".", "=", " ", "\n", "e", "\u0301", "漢"]


@pytest.mark.parametrize("name", ["llama", "llama3", "qwen3", "gemma3"])
def test_the_ids_are_those_of_the_joined_text(tiny_tokenizer, name):
    tokenizer, rng = tiny_tokenizer(name), random.Random(0)

    def text(n_fragments):
        repeats = (rng.choice([1] * 30 + [rng.randrange(400)]) for _ in range(n_fragments))
        return "".join(rng.choice(FRAGMENTS) * count for count in repeats)

    for _ in range(25):
        joiner = Joiner(tokenizer, start := text(rng.randrange(100)))
        for ending in map(text, range(4)):
            assert joiner.joined(ending) == tokenizer.encode(start + ending)


def test_a_long_text_is_read_once(tiny_tokenizer, monkeypatch):
    tokenizer, lengths = tiny_tokenizer("llama3"), []
    encode, text = tokenizer.encode, "the water of the river " * 200
    monkeypatch.setattr(tokenizer, "encode", lambda t: lengths.append(len(t)) or encode(t))
    joiner = Joiner(tokenizer, text)
    for ending in "abcde":
        joiner.joined(ending)
    assert sum(lengths) < 2 * len(text)
