import random

import pytest

from skainet.text import Detokenizer, StopMatcher


def streamed(detokenizer, ids):
    return [*map(detokenizer.push, ids), detokenizer.finish()]


@pytest.mark.parametrize("name", ["llama", "qwen2"])
def test_no_character_is_split(tiny_tokenizer, name):
    text = "Hello 🦙 wörld, 漢字"
    pieces = streamed(Detokenizer(tiny_tokenizer(name)), tiny_tokenizer(name).encode(text))
    assert "".join(pieces) == text


@pytest.mark.parametrize("name", ["llama", "qwen2"])
def test_a_continuation_keeps_its_space_and_finishes_a_character(tiny_tokenizer, name):
    tokenizer = tiny_tokenizer(name)
    ids = tokenizer.encode("Once upon a 🦙 time")
    for cut in range(1, len(ids)):
        rest = "".join(streamed(Detokenizer(tokenizer, after=ids[:cut]), ids[cut:]))
        assert tokenizer.decode(ids[:cut]).rstrip("\ufffd") + rest == "Once upon a 🦙 time"


def test_a_cut_character_is_replaced(tiny_tokenizer):
    ids = tiny_tokenizer("llama").encode("a🦙")[:-1]
    assert "".join(streamed(Detokenizer(tiny_tokenizer("llama")), ids)) == "a\ufffd"


def test_only_markers_show_among_control_and_padding_ids(tiny_tokenizer):
    detokenizer = Detokenizer(tiny_tokenizer("llama"), markers={2})
    assert streamed(detokenizer, [1, 40_000, 2]) == ["", "", "</s>", ""]


def test_the_first_stop_to_be_completed_wins_in_any_chunking():
    rng = random.Random(0)
    for _ in range(2000):
        text = "".join(rng.choices("abc", k=14))
        stops = ["".join(rng.choices("abc", k=rng.randint(2, 5))) for _ in range(2)]
        ends = (text[:end] for end in range(len(text) + 1) if text[:end].endswith(tuple(stops)))
        head = next(ends, None)
        expected = text if head is None else min((head.removesuffix(s) for s in stops), key=len)
        matcher, result, size = StopMatcher(stops), "", rng.randint(1, 14)
        for start in range(0, len(text), size):
            result += "" if matcher.matched else matcher.push(text[start : start + size])
        assert result + matcher.finish() == expected


def test_only_the_possible_start_of_a_stop_is_held_back():
    matcher = StopMatcher(["END"])
    assert [matcher.push(text) for text in ("an E", "N", "d")] == ["an ", "", "ENd"]
