"""Every family and every setting of sentence-transformers, on generated weights."""

import numpy as np
import pytest

import needs
import skainet
from tiny import retrievers

LONG = "The tide comes in twice a day. " * 6
TEXTS = ["a", "The Quick fox", LONG[:70], LONG, "Ünï 漢字 12"]
TOO_LONG = LONG * 9


def assert_close(ours, theirs):
    assert ours.shape == theirs.shape
    errors = np.linalg.norm(ours - theirs, axis=1) / np.linalg.norm(theirs, axis=1)
    assert errors.max() < 0.003


@pytest.mark.parametrize(
    ("model_type", "mode"),
    [
        ("xlm-roberta", "cls"),
        ("mpnet", "mean"),
        ("nomic_bert", "mean"),
        ("modernbert", "mean"),
        ("modernbert", "cls"),
        ("gemma3_text", "mean"),
        ("qwen3", "lasttoken"),
        ("mistral", "weightedmean"),
    ],
)
def test_a_family_matches_alone_and_in_a_batch(model_type, mode, tmp_path, both_forms):
    stages = [retrievers.modules().Pooling(64, mode), retrievers.modules().Normalize()]
    peer = retrievers.embedder(tmp_path / "m", model_type, stages)
    texts = [*TEXTS, TOO_LONG]
    expected = peer.encode(texts)
    for model in both_forms(tmp_path / "m"):
        assert (model.task, model.context_length) == ("embed", 300)
        batch = model.embed(texts, truncate=True)
        assert_close(batch, expected)
        model.clear_cache()
        assert np.array_equal(batch, [model.embed(text, truncate=True)[0] for text in texts])


@pytest.mark.parametrize(
    "modes", ["cls", ("lasttoken", "max", "cls", "mean", "mean_sqrt_len_tokens", "weightedmean")]
)
def test_prompts_that_are_not_pooled(modes, tmp_path, both_forms, load):
    peer = retrievers.embedder(
        tmp_path / "m",
        "bert",
        [retrievers.modules().Pooling(64, modes, include_prompt=False)],
        prompts={"query": "Ask [SEP] ", "passage": "Text. "},
        default_prompt_name="passage",
    )
    for model in both_forms(tmp_path / "m"):
        for name in (None, "query", "document"):
            assert_close(model.embed(TEXTS, prompt_name=name), peer.encode(TEXTS, prompt_name=name))
        with pytest.raises(skainet.ArgumentError, match=r"no prompt named 'title'.*passage"):
            model.embed("a", prompt_name="title")
    assert model.count_embedded_tokens(["ab", [2, 3]]) == [9, 2]
    with pytest.raises(skainet.ArgumentError, match="take 7 tokens, which leaves no room"):
        load(tmp_path / "m", context=7).embed("a", truncate=True)


def test_an_empty_text_is_named_if_the_model_adds_no_marker(tmp_path, load):
    retrievers.embedder(tmp_path / "m", "qwen3", [retrievers.modules().Pooling(64, "lasttoken")])
    with pytest.raises(skainet.ArgumentError, match="Text 2 is empty"):
        load(tmp_path / "m").embed(["a", ""])


def test_later_stages_and_shortened_vectors(tmp_path, both_forms):
    m, nn = retrievers.modules(), needs.module("torch").nn
    stages = [
        m.Pooling(64),
        m.Dense(64, 40),
        m.Normalize(),
        m.Dense(40, 72, activation_function=nn.ReLU(), use_residual=True),
        m.Dropout(),
        m.LayerNorm(72),
        m.Dense(72, 72, bias=False, activation_function=nn.GELU(), use_residual=True),
        m.Normalize(),
    ]
    peer = retrievers.embedder(tmp_path / "m", "bert", stages, truncate_dim=50)
    for model in both_forms(tmp_path / "m"):
        assert_close(model.embed(TEXTS), peer.encode(TEXTS))
        assert_close(model.embed(TEXTS, dimensions=60), peer.encode(TEXTS, truncate_dim=60))
        with pytest.raises(skainet.ArgumentError, match=r"dimensions.* 1 to 72"):
            model.embed(TEXTS, dimensions=73)


def test_the_older_files_limit_and_lower_the_text(tmp_path, both_forms):
    folder = tmp_path / "m"
    retrievers.embedder(folder, "bert", [retrievers.modules().Pooling(64)])
    older = {"max_seq_length": 20, "do_lower_case": True}
    flags = {"pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": True}
    retrievers.edit_json(folder / "sentence_bert_config.json", lambda _: older)
    retrievers.edit_json(
        folder / "1_Pooling/config.json", lambda _: {"word_embedding_dimension": 64, **flags}
    )
    peer = retrievers.library().SentenceTransformer(str(folder), device="cpu")
    for model in both_forms(folder):
        assert model.context_length == 20
        assert_close(model.embed(TEXTS, truncate=True), peer.encode(TEXTS))


def test_texts_go_through_the_chat_template_if_the_files_say_so(tmp_path, both_forms):
    peer = retrievers.embedder(
        tmp_path / "m",
        "qwen3",
        [retrievers.modules().Pooling(64, "lasttoken")],
        body_settings={"template": retrievers.PAIR_TEMPLATE},
        prompts={"query": "Find it"},
    )
    texts = [*TEXTS, TOO_LONG]
    for model in both_forms(tmp_path / "m"):
        ours = model.embed(texts, truncate=True, prompt_name="query")
        assert_close(ours, peer.encode(texts, prompt_name="query"))
