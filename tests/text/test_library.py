"""What the `tokenizers` library reads for us: any tokenizer.json, WordPiece and Unigram."""

import json
import subprocess
import sys

import pytest
import tokenizers
from tokenizers import AddedToken, models, normalizers, pre_tokenizers

import skainet
import tiny
from skainet.formats.vocabulary import from_gguf, to_gguf
from skainet.text.tokens.export import exported
from tiny import fixed_reply

TEXTS = ["", "a", " the  theme then ", "The ﬁrst; THE 12 éa", "then " * 500]
PIECES = ["▁", "▁the", "me", "n", "<", ">", "s", "a", "t", "h", "e"]


def saved(tokenizer, folder):
    tokenizer.save(str(folder / "tokenizer.json"))
    return skainet.load_tokenizer(folder)


def unigram():
    rows = [("<unk>", 0.0), ("<s>", 0.0), *((p, -2.0 - n) for n, p in enumerate(PIECES))]
    tokenizer = tokenizers.Tokenizer(models.Unigram(rows, 0))
    tokenizer.add_special_tokens(["<unk>", "<s>"])
    steps = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    return tokenizer


def test_unigram_from_both_formats(tmp_path):
    expected = unigram()
    ours = saved(expected, tmp_path)
    converted = skainet.Tokenizer(from_gguf(to_gguf(ours.vocabulary)))
    for tokenizer in ours, converted:
        for text in TEXTS:
            assert tokenizer.encode(text) == expected.encode(text).ids
        assert tokenizer.decode(tokenizer.encode("the theme <s>")) == "the theme <s>"
        assert tokenizer.encode("<s>", special=True) == [1]
        assert tokenizer.encode_parts(["me"], continues=True) == [4]


def test_no_merge_and_no_whole_word_makes_a_control_token(tmp_path):
    vocab = {"<": 0, "s": 1, ">": 2, "<s": 3, "<s>": 4}
    model = models.BPE(vocab, [("<", "s"), ("<s", ">")], ignore_merges=True)
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.add_special_tokens(["<s>"])
    assert saved(tokenizer, tmp_path).encode("<s>") == [3, 2]


def test_added_tokens_keep_their_ids_and_their_flags(tmp_path):
    expected = unigram()
    expected.normalizer = normalizers.Lowercase()
    expected.add_special_tokens(["<mask>"])
    expected.add_tokens([AddedToken("them", single_word=True, normalized=True)])
    ours = saved(expected, tmp_path)
    text = "THEM theme <mask> them"
    assert ours.encode(text, special=True) == expected.encode(text).ids
    assert ours.encode(text).count(expected.token_to_id("them")) == 2


@pytest.mark.parametrize(
    ("stage", "step"),
    [("normalizer", normalizers.NFKC()), ("pre_tokenizer", pre_tokenizers.Punctuation())],
)
def test_a_step_that_gguf_lacks_is_read_but_not_converted(tmp_path, stage, step):
    expected = unigram()
    setattr(expected, stage, step)
    ours = saved(expected, tmp_path)
    assert list(map(ours.encode, TEXTS)) == [expected.encode(text).ids for text in TEXTS]
    with pytest.raises(skainet.UnsupportedModelError, match=type(step).__name__):
        to_gguf(ours.vocabulary)


def test_a_vocabulary_that_would_cut_text_otherwise_is_not_converted(tmp_path):
    # With no merges, no text reaches "he". GGUF's SentencePiece would make it.
    tokenizer = tokenizers.Tokenizer(models.BPE({"▁": 0, "h": 1, "e": 2, "he": 3}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    with pytest.raises(skainet.UnsupportedModelError, match="other tokens"):
        exported(saved(tokenizer, tmp_path).vocabulary)


def test_several_markers_at_one_end_are_refused(tmp_path):
    tokenizer = unigram()
    template = tokenizers.processors.TemplateProcessing("$A <s> <s>", None, [("<s>", 1)])
    tokenizer.post_processor = template
    with pytest.raises(skainet.UnsupportedModelError, match="several markers"):
        saved(tokenizer, tmp_path)


def test_a_roberta_gguf_is_framed_and_its_mask_takes_the_space_before_it():
    keys = {
        "model": "gpt2",
        "pre": "roberta-bpe",
        "tokens": ["<s>", "</s>", "<mask>", "a", "Ġ"],
        "token_type": [3, 3, 3, 1, 1],
        "merges": [],
        "bos_token_id": 0,
        "eos_token_id": 1,
    }
    tokenizer = skainet.Tokenizer(from_gguf({f"tokenizer.ggml.{k}": v for k, v in keys.items()}))
    assert tokenizer.encode("a <mask> a", special=True) == [0, 3, 2, 4, 3, 1]


def test_the_files_padding_truncation_and_dropout_are_ignored(tiny_folder):
    before = skainet.load_tokenizer(tiny_folder).encode(TEXTS[2])
    tokenizer = tokenizers.Tokenizer.from_file(str(tiny_folder / "tokenizer.json"))
    tokenizer.enable_truncation(2)
    tokenizer.enable_padding(length=99)
    tokenizer.model.dropout = 1.0
    assert saved(tokenizer, tiny_folder).encode(TEXTS[2]) == before


def test_a_bpe_without_merges_converts(tmp_path):
    folder = fixed_reply.write_model("phi3", "Yes.", tmp_path / "hf")
    assert json.loads((folder / "tokenizer.json").read_bytes())["model"]["merges"] == []
    skainet.convert(folder, tmp_path / "model.gguf")
    with skainet.load(tmp_path / "model.gguf") as model:
        assert model.tokenizer.encode("Yes.") == list(b"Yes.")
        assert model.chat("Go.").text == "Yes."


def test_a_ggufs_bpe_does_not_import_the_library():
    program = "import skainet, sys; skainet.load_tokenizer(sys.argv[1]).encode('a');"
    program += "sys.exit('tokenizers' in sys.modules)"
    subprocess.run([sys.executable, "-c", program, tiny.model("llama3", "model.gguf")], check=True)
