import contextlib
import json
import random
import shutil

import pytest

import needs
import skainet
import tiny
from skainet.formats.vocabulary import from_folder, from_gguf, to_gguf
from skainet.text import Tokenizer

TEXTS = ["", "Hello  wörld,\n\n it's 12345 漢字 🦙!", " the theme\tthen", "a</s>the<eos> [SEP]"]


def update(path, change):
    path.write_text(json.dumps(json.loads(path.read_bytes()) | change))


def sentencepiece_folder(folder, name="llama"):
    for file in "tokenizer.model", "tokenizer_config.json":
        shutil.copyfile(tiny.model(name, "hf", file), folder / file)
    return folder


def test_files_beside_tokenizer_json(tiny_folder):
    (tiny_folder / "generation_config.json").write_text('{"eos_token_id": [7, 8]}')
    (tiny_folder / "config.json").write_text('{"vocab_size": 512}')
    (tiny_folder / "chat_template.jinja").write_bytes(b"\xef\xbb\xbfa\r\nb")
    tokenizer = skainet.load_tokenizer(tiny_folder)
    assert tokenizer.eos_ids == {7, 8, 415}
    assert tokenizer.vocabulary.templates == {"default": "a\nb"}
    assert tokenizer.decode([511]) == ""
    converted = Tokenizer(from_gguf(to_gguf(tokenizer.vocabulary)))
    assert (converted.size, converted.eos_ids) == (512, {7, 8, 415})


@pytest.mark.parametrize("name", ["llama", "gemma2"])
def test_tokenizer_model_alone(tmp_path, name):
    ours = Tokenizer(from_folder(sentencepiece_folder(tmp_path, name)))
    expected = skainet.load_tokenizer(tiny.model(name, "hf"))
    assert ours.eos_ids == expected.eos_ids
    for text in TEXTS:
        assert ours.encode(text, special=True) == expected.encode(text, special=True)


def test_tokens_added_to_a_tokenizer_model(tmp_path):
    size = len(from_folder(sentencepiece_folder(tmp_path)).tokens)
    (tmp_path / "added_tokens.json").write_text(json.dumps({"<|im_end|>": size}))
    assert size in from_folder(tmp_path).eos_ids


def test_a_damaged_tokenizer_model_is_refused_or_usable(tmp_path):
    path, rng = sentencepiece_folder(tmp_path) / "tokenizer.model", random.Random(0)
    data = path.read_bytes()
    for size in range(0, len(data), 197):
        path.write_bytes(data[:size])
        with pytest.raises(skainet.ModelFileError, match=r"tokenizer\.model"):
            from_folder(tmp_path)
    for at in rng.sample(range(len(data)), 60):
        path.write_bytes(data[:at] + rng.randbytes(1) + data[at + 1 :])
        with contextlib.suppress(skainet.ModelFileError):
            assert Tokenizer(from_folder(tmp_path)).encode(TEXTS[1])


@pytest.mark.parametrize(("start", "line_end"), [("", "\n"), ("\ufeff", "\r\n")])
@pytest.mark.parametrize("lowercase", [True, False])
def test_vocab_txt_alone(tmp_path, start, line_end, lowercase):
    tokens = ["[PAD]", "[UNK]", "\u2028", "[CLS]", "[SEP]", "hello", "the", "##me", "##n", "world"]
    (tmp_path / "vocab.txt").write_bytes((start + line_end.join([*tokens, ""])).encode())
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"do_lower_case": lowercase}))
    ids = {token: id_ for id_, token in enumerate(tokens)}
    expected = needs.module("tokenizers").BertWordPieceTokenizer(ids, lowercase=lowercase)
    ours = Tokenizer(from_folder(tmp_path))
    for text in TEXTS:
        assert ours.encode(text, special=True) == expected.encode(text).ids
    assert "tokenizer.ggml.token_type_count" not in to_gguf(ours.vocabulary)


def test_a_cut_vocab_txt_is_told_from_a_padded_model(tmp_path):
    (tmp_path / "config.json").write_text('{"vocab_size": 5}')
    for rest in "a\n", "a\nbc":
        (tmp_path / "vocab.txt").write_text(f"[UNK]\n[CLS]\n[SEP]\n{rest}")
        assert skainet.load_tokenizer(tmp_path).encode("a") == [1, 3, 2]
    (tmp_path / "vocab.txt").write_text("[UNK]\n[CLS]\n[SEP]\na")
    with pytest.raises(skainet.ModelFileError, match="cut off in line 4 of 5"):
        skainet.load_tokenizer(tmp_path)


def test_the_tokenizer_of_a_larger_model_is_refused(tiny_folder):
    update(tiny_folder / "config.json", {"vocab_size": 300})
    with pytest.raises(skainet.ModelFileError, match=r"tokenizer .* vocab_size of 300"):
        skainet.load_tokenizer(tiny_folder)


def test_a_template_in_another_encoding_is_named(tiny_folder):
    (tiny_folder / "chat_template.jinja").write_text("{{ messages }}", encoding="utf-16")
    with pytest.raises(skainet.ModelFileError, match=r"chat_template\.jinja.*not UTF-8"):
        skainet.load_tokenizer(tiny_folder)


def test_an_idle_control_token_beyond_the_weights_is_left_out(tiny_folder):
    image = {"416": {"content": "<image_soft_token>", "special": True}}
    update(tiny_folder / "tokenizer_config.json", {"added_tokens_decoder": image})
    update(tiny_folder / "config.json", {"vocab_size": 416})
    assert len(to_gguf(from_folder(tiny_folder))["tokenizer.ggml.tokens"]) == 416


def test_an_html_tag_that_ends_other_models_texts_stays_text(tiny_folder):
    tags = {"added_tokens_decoder": {"416": {"content": "</s>"}}}
    update(tiny_folder / "tokenizer_config.json", tags)
    assert skainet.load_tokenizer(tiny_folder).decode([416]) == "</s>"


@pytest.mark.parametrize("ends", [[1.5], 1.5, "2", [True], [None], [[2]], [-1], {"id": 2}])
def test_mistyped_end_ids(tiny_folder, ends):
    (tiny_folder / "generation_config.json").write_text(json.dumps({"eos_token_id": ends}))
    with pytest.raises(skainet.ModelFileError, match=r"eos token id|mistyped"):
        skainet.load_tokenizer(tiny_folder)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"normalizer": {"type": "Novel"}}, "tokenizers library cannot read"),
        ({"model": {"type": "Unigram", "vocab": [], "unk_id": 3}}, "missing or mistyped"),
        ({"model": None}, "missing or mistyped"),
        ({"added_tokens": [{"id": 10**12, "content": "x"}]}, "token ids must be"),
    ],
)
def test_damaged_tokenizer_json(tiny_folder, change, cause):
    update(tiny_folder / "tokenizer.json", change)
    with pytest.raises(skainet.ModelFileError, match=cause):
        skainet.load_tokenizer(tiny_folder)


@pytest.mark.parametrize("name", ["llama", "llama3"])
def test_version_2_of_tokenizer_json(tmp_path, name):
    source = tiny.model(name, "hf")
    old = json.loads((source / "tokenizer.json").read_bytes())
    (bos,) = old["post_processor"]["special_tokens"].values()
    template = {"type": "TemplateProcessing", "single": [{"ids": bos["ids"]}, {"seq": "A"}]}
    new = old | {"version": "2.0", "pre_tokenizer": None, "post_processor": template}
    if name == "llama":
        settings = {"prepend": "first", "replacement": "▁", "whitespace_match": "only_space"}
        new["piece_normalizer"] = {"type": "Metaspace", **settings}
    else:
        split = old["pre_tokenizer"]["pretokenizers"][0]
        new["pre_tokenizer"] = split | {
            "pattern": {"Regex": {"pattern": split["pattern"]["Regex"]}}
        }
        new["model"]["byte_level"] = True
    path = tmp_path / "tokenizer.json"
    path.write_text(json.dumps(new))
    expected, actual = skainet.load_tokenizer(source), skainet.load_tokenizer(tmp_path)
    assert list(map(actual.encode, TEXTS)) == list(map(expected.encode, TEXTS))
    update(path, {"version": "3.0"})
    with pytest.raises(skainet.UnsupportedModelError, match="unknown version"):
        skainet.load_tokenizer(tmp_path)
