import random
import unicodedata

import pytest

import needs
import skainet
import tiny
from skainet.formats.vocabulary import from_gguf, to_gguf
from skainet.text import Tokenizer
from skainet.text.tokens import bpe
from skainet.text.tokens.normalization import normalized

VOCABULARIES = ["llama-bpe", "qwen2", "gpt-2", "llama-spm", "phi-3", "bert-bge"]
FRAGMENTS = [
    *("the", "The", "THE", "and", "tion", "ing", "'s", "'LL", "1", "23", "4567", ".", ",", "!"),
    *("...", "$", "/", "<", ">", "\xe9", "e\u0301", "ß", "İ", "ΟΔΟΣ", "ſ", "漢", "字", "かな"),
    *("한", "🦙", "٣", "²", "Ⅷ", "नमस्ते", "\u200d", "\ufeff", "\ufffd", "\x00", "\x04", "\x7f"),
    *(" ", " ", " ", "  ", "\n", "\r\n", "\t", "\xa0", "\x85", "\x1c", "\u2028", "\u3000"),
]
# Controls and Latin, combining marks, Cyrillic, Thai, signs, Chinese, Korean and emoji. Scripts
# that Unicode is still adding to are left out, as the two libraries' tables differ in age.
BLOCKS = [
    *(range(0x250), range(0x300, 0x370), range(0x400, 0x480), range(0xE00, 0xE60)),
    *(range(0x2000, 0x2060), range(0x4E00, 0x9FA6), range(0xAC00, 0xD7A4), range(0x1F300, 0x1F650)),
]


def random_texts(count=150):
    rng = random.Random(0)

    def fragment():
        if rng.random() < 0.7:
            return rng.choice(FRAGMENTS) * rng.choice([1] * 20 + [70])
        return "".join(map(chr, rng.choices(rng.choice(BLOCKS), k=rng.randrange(1, 4))))

    texts = ["".join(fragment() for _ in range(rng.randrange(30))) for _ in range(count)]
    return [*texts, "".join(rng.choices("thean", k=3000)), " " * 700, "=" * 701]


def library_tokenizer(path):
    return needs.module("tokenizers").Tokenizer.from_file(str(path))


@pytest.mark.parametrize("name", needs.outside(VOCABULARIES))
def test_published_vectors(published, name):
    texts = needs.shared("data", "vocab", f"{name}.inp").read_bytes().decode()
    lines = needs.shared("data", "vocab", f"{name}.out").read_text().splitlines()
    cases = list(zip(texts.split("\n__ggml_vocab_test__\n"), lines, strict=False))
    assert len(cases) > 40
    for text, line in cases:
        assert published(name).encode(text, add_bos=False) == list(map(int, line.split()))
        if name != "bert-bge":
            assert published(name).decode(published(name).encode(text)) == text


@pytest.mark.parametrize("name", tiny.MODELS)
def test_both_formats_agree_with_the_tokenizers_library(name):
    folder = tiny.model(name)
    expected = library_tokenizer(folder / "hf" / "tokenizer.json")
    ours, gguf = (skainet.load_tokenizer(folder / part) for part in ("hf", "model.gguf"))
    converted = Tokenizer(from_gguf(to_gguf(ours.vocabulary)))
    assert ours.eos_ids == gguf.eos_ids == converted.eos_ids
    for text in random_texts():
        assert ours.encode(text) == converted.encode(text) == expected.encode(text).ids
        text = "x" + text  # only GGUF's SentencePiece puts a second space before a leading one
        assert gguf.encode(text) == expected.encode(text).ids


@pytest.mark.parametrize("name", ["llama-bpe", "qwen2", "gpt-2"])
def test_published_merges_agree_with_the_tokenizers_library(published, name):
    tokenizers, vocabulary = needs.module("tokenizers"), published(name).vocabulary
    settings, steps = vocabulary.pretokenizer, tokenizers.pre_tokenizers
    merges = [tuple(merge.split(" ")) for merge in to_gguf(vocabulary)["tokenizer.ggml.merges"]]
    model = tokenizers.models.BPE(vocabulary.ids, merges, ignore_merges=settings.ignore_merges)
    expected = tokenizers.Tokenizer(model)
    splits = (steps.Split(tokenizers.Regex(pattern), "isolated") for pattern in settings.patterns)
    bytes_ = steps.ByteLevel(add_prefix_space=False, use_regex=False)
    expected.pre_tokenizer = steps.Sequence([*splits, bytes_])
    if name == "qwen2":
        expected.normalizer = tokenizers.normalizers.NFC()
    for text in random_texts():
        assert published(name).encode(text, add_bos=False) == expected.encode(text).ids


@pytest.mark.parametrize("name", ["llama-bpe", "qwen2", "gpt-2"])
def test_a_well_known_vocabulary_needs_no_named_pre_tokenizer(published, name):
    vocabulary = published(name).vocabulary
    metadata = to_gguf(vocabulary)
    del metadata["tokenizer.ggml.pre"], metadata["tokenizer.ggml.add_bos_token"]
    old = from_gguf(metadata)
    assert (old.pretokenizer, old.add_bos) == (vocabulary.pretokenizer, vocabulary.add_bos)


def test_the_real_tokenizer_agrees_with_the_tokenizers_library():
    path = needs.module("huggingface_hub").hf_hub_download(needs.REAL_MODEL, "tokenizer.json")
    ours, expected = skainet.load_tokenizer(path), library_tokenizer(path)
    assert to_gguf(ours.vocabulary)["tokenizer.ggml.pre"] == "smollm"
    for text in [*random_texts(), "<|im_start|>user\nHi<|im_end|>"]:
        assert ours.encode(text, special=True) == expected.encode(text).ids


@pytest.mark.parametrize("lowercase", [True, False])
def test_word_piece_agrees_with_the_tokenizers_library(tmp_path, lowercase):
    tokenizers = needs.module("tokenizers")
    trained = tokenizers.BertWordPieceTokenizer(lowercase=lowercase)
    trained.train_from_iterator(random_texts(20), vocab_size=200, show_progress=False)
    expected = tokenizers.BertWordPieceTokenizer(trained.get_vocab(), lowercase=lowercase)
    expected.save(str(tmp_path / "tokenizer.json"))
    ours = skainet.load_tokenizer(tmp_path)
    converted = Tokenizer(from_gguf(to_gguf(ours.vocabulary)))
    for text in [*random_texts(), "the▁the"]:
        assert ours.encode(text) == converted.encode(text) == expected.encode(text).ids


@pytest.mark.parametrize("name", ["llama-bpe", "llama-spm"])
def test_windows_do_not_change_a_long_word(published, name, monkeypatch):
    rng = random.Random(1)
    words = [
        "".join(rng.choices(letters, k=900)) for letters in ("ab", "etaoin", "-=", " ", "aaab")
    ]
    windowed = list(map(published(name).encode, words))
    monkeypatch.setattr(bpe, "_WINDOW", 10_000)
    assert windowed == list(map(published(name).encode, words))


@pytest.mark.parametrize("form", ["NFC", "NFD", "NFKC", "NFKD"])
def test_long_runs_of_marks_are_normalized_as_python_does(form):
    rng, marks = random.Random(2), "\u0301\u0308\u0316\u0327\u0344\u0f73\u093e\u0e33"
    text = "".join(
        base + "".join(rng.choices(marks[:n], k=200)) for base in "aéあ" for n in (6, 7, 8)
    )
    assert normalized(form, text) == unicodedata.normalize(form, text)


def test_framing(published):
    llama, bert = published("llama-bpe"), published("bert-bge")
    assert llama.encode("Hi") == [128000, *llama.encode("Hi", add_bos=False)]
    assert llama.encode("<|begin_of_text|>Hi", special=True) == llama.encode("Hi")
    assert bert.encode("Hi") == [101, *bert.encode("Hi", add_bos=False), 102]


def test_control_tokens_are_text_unless_asked_for(published):
    llama = published("llama-bpe")
    assert llama.encode("<|eot_id|>", add_bos=False, special=True) == [128009]
    assert llama.decode(llama.encode("<|eot_id|>")) == "<|eot_id|>"
    assert (llama.decode([128009]), llama.decode([128009], special=True)) == ("", "<|eot_id|>")


def test_every_end_of_turn_is_known(published):
    assert published("llama-bpe").eos_ids >= {128001, 128009}
    assert published("qwen2").eos_ids == {151643, 151645}
    assert published("phi-3").eos_ids == {32000, 32007}


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda tokenizer: tokenizer.encode("a\ud800"), "lone surrogate, U\\+D800"),
        (lambda tokenizer: tokenizer.encode(b"a"), "must be a string"),
        (lambda tokenizer: tokenizer.decode([-1]), "outside the vocabulary"),
        (lambda tokenizer: tokenizer.decode([tokenizer.size]), "outside the vocabulary"),
        (lambda tokenizer: tokenizer.decode([1.5]), "integers"),
    ],
)
def test_bad_arguments(tiny_tokenizer, call, cause):
    with pytest.raises(skainet.ArgumentError, match=cause):
        call(tiny_tokenizer("llama"))


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("pre", "novel", "pre-tokenizer 'novel'"),
        ("pre", None, "does not name its pre-tokenizer"),
        ("model", "rwkv", "tokenizer model 'rwkv'"),
        ("tokens", None, "tokens is missing"),
        ("tokens", [1, 2], "does not hold strings"),
        ("merges", ["no such"], "'no such' makes no token"),
        ("merges", ["a"], "'a' makes no token"),
        ("merges", [""], "'' makes no token"),
        ("merges", [1, 2], "does not hold strings"),
        ("token_type", [1], "a number for each"),
        ("eos_token_id", 416, "outside the vocabulary"),
        ("bos_token_id", "1", "not of type int"),
    ],
)
def test_damaged_metadata(tiny_folder, key, value, cause):
    metadata = to_gguf(skainet.load_tokenizer(tiny_folder).vocabulary)
    metadata[f"tokenizer.ggml.{key}"] = value
    with pytest.raises(skainet.ModelFileError, match=cause):
        from_gguf({key: value for key, value in metadata.items() if value is not None})


def test_a_merge_is_cut_at_its_first_space_and_may_hold_any_character():
    merges = ["a b", "ab  c", "\0 \0", "😀é a", "a \0"]
    tokens = ["a\0", "ab", "ab c", "\0\0", "😀éa"]
    keys = {"model": "gemma4", "tokens": tokens, "merges": merges}
    vocabulary = from_gguf({f"tokenizer.ggml.{key}": value for key, value in keys.items()})
    assert vocabulary.merges.tolist() == [[1, 1], [2, 2], [3, 1], [4, 2], [0, 1]]


def test_ollamas_gemma4_is_read_by_its_merges_and_has_all_its_end_tokens():
    keys = {
        "model": "llama",
        "pre": "gemma4",
        "tokens": ["a", "b", "c", "ab", "bc", "END", "STOP"],
        "scores": list(range(7)),
        "merges": ["a b", "b c"],
        "eos_token_ids": [5, 6],
    }
    tokenizer = Tokenizer(from_gguf({f"tokenizer.ggml.{key}": keys[key] for key in keys}))
    assert tokenizer.encode("abc", add_bos=False) == [3, 2]
    assert tokenizer.eos_ids == {5, 6}
