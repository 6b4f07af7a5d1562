"""A conversation's long texts are tokenized once for each salt, and give the same ids."""

import pytest

from skainet.text import ChatFormat
from skainet.text.chat.memo import Memo
from skainet.text.chat.prompt_encoder import PromptEncoder
from skainet.text.tokens.bpe import Merger

LONG = "the water of the river " * 20
MESSAGES = [
    {"role": "user", "content": LONG},
    {"role": "assistant", "content": "Yes."},
    {"role": "user", "content": LONG},
]


@pytest.mark.parametrize("base", ["llama", "llama3"])
@pytest.mark.parametrize(
    "template", ["qwen2", "{% for m in messages %}{{ m.content }}<|end|>{% endfor %}"]
)
def test_a_later_turn_tokenizes_only_what_is_new(chat_tokenizer, monkeypatch, template, base):
    tokenizer, seen = chat_tokenizer(template, base), []
    form, encode = ChatFormat(tokenizer), tokenizer.batch_encoder()
    expected = form.prompt(MESSAGES)
    monkeypatch.setattr(tokenizer, "batch_encoder", lambda: lambda p: seen.extend(p) or encode(p))

    def reads_long_text(salt):
        seen.clear()
        prompt = form.prompt(MESSAGES, salt=salt)
        assert (prompt.ids, prompt.history_length) == (expected.ids, expected.history_length)
        return any(LONG in str(part) for part in seen)

    assert list(map(reads_long_text, ["a", "a", "b", None])) == [True, False, True, True]


def test_a_first_turn_merges_a_word_once_for_all_its_texts(tiny_tokenizer, monkeypatch):
    encoder, merged, pieces = PromptEncoder(tiny_tokenizer("qwen3")), [], Merger.pieces
    monkeypatch.setattr(Merger, "pieces", lambda m, word: merged.append(word) or pieces(m, word))
    parts = [f"{LONG}zqzq", 1, f"Then {LONG}zqzq"]
    encoder.encode(parts, parts, salt="")
    assert sum("zqzq" in word for word in merged) == 1


def test_a_memo_keeps_what_is_in_use_and_forgets_the_rest():
    memo, computed = Memo(3, len), []
    for key in "ab" + "acadaeafagah" + "b":
        assert memo.get("", key.encode(), lambda key=key: computed.append(key) or key) == key
    assert "".join(computed) == "abcdefghb"
