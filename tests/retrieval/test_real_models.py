"""Published embedders and a reranker against sentence-transformers, on text in many scripts."""

from dataclasses import replace

import numpy as np
import pytest

import skainet
from tiny import retrievers

RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
TEXTS = [
    "",
    "  How many people\tlive in Berlin?\r\n",
    "Größere Städte, naïve café, İstanbul, Việt Nam",
    "Москва — столица России. ΟΔΟΣ",
    "北京是中国的首都。東京タワー、ｶﾀｶﾅ, 서울",
    "القاهرة مدينة كبيرة. ירושלים",
    "दिल्ली भारत की राजधानी है। กรุงเทพ",
    "🙂 ﬁ ½ e\u0301 a\u00a0b\u200bc x_y=f(1)",
]
QUERY = "How many people live in Berlin?"
DOCUMENTS = ["Berlin is known for its museums.", "Berlin has 3,520,031 inhabitants.", *TEXTS]


@pytest.mark.parametrize(
    "name",
    [
        "intfloat/e5-small-v2",
        "sentence-transformers/all-mpnet-base-v2",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    ],
)
def test_an_embedder(name, load):
    library, model = retrievers.library(), load(name)
    peer = library.SentenceTransformer(str(model.path), device="cpu")
    ours, theirs = model.embed(TEXTS), peer.encode(TEXTS)
    lengths = np.linalg.norm([ours, theirs], axis=2)
    assert ((ours * theirs).sum(axis=1) / lengths.prod(axis=0)).min() >= 0.9999
    assert lengths[0] == pytest.approx(lengths[1], rel=1e-3)
    assert model.context_length == peer.max_seq_length
    assert np.array_equal(model.embed(TEXTS[3])[0], ours[3])


def test_the_rerankers_scores(load):
    model = load(RERANKER)
    expected = retrievers.cross_encoder(model.path).predict([(QUERY, each) for each in DOCUMENTS])
    assert retrievers.scores(model, QUERY, DOCUMENTS) == pytest.approx(expected, abs=0.01)


def test_the_rerankers_calls(load):
    model = load(RERANKER, context=64)
    ranked = model.rerank(QUERY, DOCUMENTS)
    assert ranked[0].index == 1
    assert [each.score for each in ranked] == sorted((each.score for each in ranked), reverse=True)
    assert model.rerank(QUERY, iter(DOCUMENTS), top_n=2) == ranked[:2]
    assert model.rerank(QUERY, DOCUMENTS[1:2], top_n=5) == [replace(ranked[0], index=0)]
    assert model.rerank(QUERY, []) == []
    with pytest.raises(skainet.ContextLengthError, match=r"Document 2 .* 110 tokens.* 64 "):
        model.rerank(QUERY, ["a", "word " * 100])
    cut = model.rerank(QUERY, ["word " * 100], truncate=True)
    assert cut == model.rerank(QUERY, ["word " * 54])
    for call, cause in [
        (lambda: model.rerank(QUERY, "one text"), "must be a list"),
        (lambda: model.rerank(QUERY, ["a", None]), "Document 2 must be a string"),
        (lambda: model.rerank(QUERY, ["a"], top_n=0), "top_n"),
        (lambda: model.embed("a"), "is a reranker"),
        (lambda: model.generate("a"), "can only `rerank`"),
    ]:
        with pytest.raises(skainet.ArgumentError, match=cause):
            call()
