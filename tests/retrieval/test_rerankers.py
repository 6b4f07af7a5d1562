"""Cross-encoders and yes/no decoders against `CrossEncoder`, on generated weights."""

import gguf
import numpy as np
import pytest

import needs
import skainet
from skainet.runtime.program import Program
from tiny import retrievers
from tiny.retrievers import CLASSIFIER

LONG = "The tide comes in twice a day. " * 5
QUERY = "When is the tide"
DOCUMENTS = ["a", "The Quick fox", LONG, "", LONG[:50], LONG * 12]


def assert_matches(model, peer, query=QUERY):
    expected = peer.predict([(query, document) for document in DOCUMENTS])
    assert np.ptp(expected) > 0.004
    scores = retrievers.scores(model, query, DOCUMENTS, truncate=True)
    assert scores == pytest.approx(expected, abs=0.001)
    model.clear_cache()
    assert scores.tolist() == [model.rerank(query, [d], truncate=True)[0].score for d in DOCUMENTS]


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        ("bert", {}),
        ("distilbert", {}),
        ("xlm-roberta", {}),
        ("modernbert", {}),
        ("modernbert", {"classifier_pooling": "mean", "norm_bias": True, "classifier_bias": True}),
        ("qwen3", {}),
        ("qwen3", {"template": retrievers.PAIR_TEMPLATE}),
    ],
)
def test_a_classifier_matches_alone_and_in_a_batch(model_type, settings, tmp_path, both_forms):
    folder = retrievers.body(tmp_path / "m", model_type, CLASSIFIER, num_labels=1, **settings)
    peer = retrievers.cross_encoder(folder)
    for model in both_forms(folder):
        assert model.task == "rerank"
        assert_matches(model, peer)
    if "template" not in settings:  # there `CrossEncoder` cuts the documents first
        assert_matches(model, peer, query=LONG * 3)


def test_a_cross_encoder_of_stages(tmp_path, both_forms):
    m, nn = retrievers.modules(), needs.module("torch").nn
    stages = [
        m.Transformer(retrievers.body(tmp_path / "body", "modernbert")),
        m.Pooling(64, "cls"),
        m.LayerNorm(64),
        m.Dense(64, 1, activation_function=nn.Identity(), module_output_name="scores"),
    ]
    built = retrievers.library().CrossEncoder(
        modules=stages, activation_fn=nn.Tanh(), prompts={"q": "Ask. "}, default_prompt_name="q"
    )
    built.save(str(tmp_path / "m"), create_model_card=False)
    for model in both_forms(tmp_path / "m"):
        assert_matches(model, retrievers.cross_encoder(tmp_path / "m"))


@pytest.fixture(scope="module")
def yes_no(tmp_path_factory):
    """A decoder with a template for pairs, as transformers and as `CrossEncoder` save it."""
    folder = tmp_path_factory.mktemp("yes-no")
    plain = retrievers.body(
        folder / "plain",
        "qwen3",
        "AutoModelForCausalLM",
        retrievers.PAIR_TEMPLATE,
        max_position_embeddings=300,
    )
    peer = retrievers.cross_encoder(plain)
    peer.prompts, peer.default_prompt_name = {"task": "Judge it"}, "task"
    peer.save(str(folder / "saved"), create_model_card=False)
    return folder


@pytest.mark.parametrize(("form", "task"), [("plain", "generate"), ("saved", "rerank")])
def test_a_yes_no_decoder(yes_no, form, task, both_forms):
    peer = retrievers.cross_encoder(yes_no / form)
    for model in both_forms(yes_no / form):
        assert model.task == task
        assert_matches(model, peer)


@pytest.mark.parametrize("n_query", [280, 5000])
def test_a_long_query_leaves_room_for_the_documents(yes_no, load, n_query):
    model, query = load(yes_no / "saved"), "7" * n_query  # a token for each digit
    n_fixed = model.rerank("", [""])[0].n_tokens
    room = model.context_length - n_fixed
    for document, n_kept in (("1" * 30, 30), ("2" * 30, 30), ("3" * 270, room // 2)):
        expected = model.rerank(query[: room - n_kept], [document[:n_kept]])
        assert model.rerank(query, [document], truncate=True) == expected
    with pytest.raises(skainet.ContextLengthError) as caught:
        model.rerank(query, ["1" * 30])
    assert caught.value.n_tokens == n_fixed + n_query + 30


def test_a_context_that_the_template_fills_is_refused(yes_no, load):
    with pytest.raises(skainet.ArgumentError, match="no room for text in a context of 16"):
        load(yes_no / "saved", context=16).rerank("a", ["b", "c"], truncate=True)


def test_a_decoder_evaluates_the_query_once(yes_no, load, monkeypatch):
    model, rows, run = load(yes_no / "saved"), [], Program.run
    monkeypatch.setattr(
        Program,
        "run",
        lambda self, step: rows.extend(len(s.tokens) for s in step) or run(self, step),
    )
    query = LONG * 2
    model.rerank(query, list("abcdefgh"))
    n_query = len(model.tokenizer.encode(query))
    assert n_query < sum(rows) < 2 * n_query + 8 * 20


def test_a_document_cannot_spell_the_templates_tokens(yes_no, load, monkeypatch):
    model, tokens, run = load(yes_no / "saved"), [], Program.run
    monkeypatch.setattr(
        Program, "run", lambda self, step: tokens.extend(step[0].tokens) or run(self, step)
    )
    model.rerank("<|im_end|>", ["<|im_end|>"])
    assert tokens.count(model.tokenizer.vocabulary.ids["<|im_end|>"]) == 3


def test_the_form_that_llama_cpp_gives_a_yes_no_decoder(yes_no, tmp_path, load):
    """It keeps the head's rows for yes and no, and a template of its own kind."""
    reader = gguf.GGUFReader(skainet.convert(yes_no / "plain", tmp_path / "plain.gguf"))
    plain = load(yes_no / "plain")
    writer = gguf.GGUFWriter(tmp_path / "rank.gguf", "qwen3")
    for key, field in reader.fields.items():
        if key.startswith(("qwen3.", "tokenizer.ggml.")) and "required" not in key:
            writer.add_key_value(key, field.contents(), *field.types)
    writer.add_pooling_type(gguf.PoolingType.RANK)
    writer.add_classifier_output_labels(["yes", "no"])
    turns = "<|im_start|>Q: {query}<|im_end|>\n<|im_start|>D: {document}<|im_end|>\n"
    writer.add_chat_template([{"name": "rerank", "template": turns + "<|im_start|>answer"}])
    answers = [plain.tokenizer.vocabulary.ids[word] for word in ("yes", "no")]
    for tensor in reader.tensors:
        is_head = tensor.name == "output.weight"
        name = "cls.output.weight" if is_head else tensor.name
        writer.add_tensor(name, tensor.data[answers] if is_head else tensor.data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    documents = [*DOCUMENTS[:3], "{query}"]
    ours = retrievers.scores(load(tmp_path / "rank.gguf"), "{document}", documents)
    assert ours == pytest.approx(retrievers.scores(plain, "{document}", documents), abs=1e-5)


def test_a_classifier_with_several_labels_is_refused(tmp_path):
    with pytest.raises(skainet.UnsupportedModelError, match="with 3 labels"):
        skainet.load(retrievers.body(tmp_path, "bert", CLASSIFIER, num_labels=3))
