"""Of a huge text that is truncated only the start is tokenized, which changes no result."""

import numpy as np
import pytest

from skainet.api.retrieval import retriever
from tiny import retrievers

HUGE = "The tide comes in twice a day. " * 1500
TEXTS = [HUGE, " " * 2500 + HUGE, "x" * 2000 + " " + HUGE, "a"]


def with_and_without_cuts(model, call, monkeypatch):
    """Both results, and the most characters that were tokenized at once for the first."""
    tokenizer, sizes = model.tokenizer, []
    with monkeypatch.context() as patch:
        for name in ("encode_parts", "encode_each"):
            real = getattr(tokenizer, name)

            def watched(parts, real=real):
                sizes.extend(len(str(part)) for part in parts)
                return real(parts)

            patch.setattr(tokenizer, name, watched)
        cut = call()
        longest = max(sizes)
        patch.setattr(retriever, "_SPARE_TOKENS", len(HUGE))
        return cut, call(), longest


@pytest.mark.parametrize("model_type", ["bert", "xlm-roberta", "qwen3"])
def test_embedding(model_type, tmp_path, load, monkeypatch):
    retrievers.embedder(tmp_path / "m", model_type, [retrievers.modules().Pooling(64, "mean")])
    model = load(tmp_path / "m", context=32)

    def call():
        return model.embed(TEXTS, truncate=True), model.count_embedded_tokens(TEXTS, at_most=33)

    cut, whole, longest = with_and_without_cuts(model, call, monkeypatch)
    assert np.array_equal(cut[0], whole[0])
    assert cut[1] == [33, 33, 33, *model.count_embedded_tokens("a")]
    assert longest < len(HUGE) / 2


@pytest.mark.parametrize("context", [150, 151])
@pytest.mark.parametrize(
    ("model_type", "settings"), [("bert", {}), ("qwen3", {"template": retrievers.PAIR_TEMPLATE})]
)
def test_reranking(model_type, settings, context, tmp_path, load, monkeypatch):
    head = retrievers.CLASSIFIER
    folder = retrievers.body(tmp_path / "m", model_type, head, num_labels=1, **settings)
    model = load(folder, context=context)
    pairs = [("tide", HUGE), (HUGE, "tide"), (HUGE[:600], HUGE), (HUGE, HUGE[:600])]

    def call():
        return [model.rerank(query, [document], truncate=True) for query, document in pairs]

    cut, whole, longest = with_and_without_cuts(model, call, monkeypatch)
    assert cut == whole
    assert longest < len(HUGE) / 2
