"""/v1/rerank and /v2/rerank, through Cohere's clients and as Jina's are called."""

import json
import shutil

import numpy as np
import pytest

import needs
import skainet
from server.scripted import ENCODER
from tiny import retrievers, stages

RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
QUERY = "What is the cat called?"
DOCUMENTS = ["The car is blue.", "The cat is called Miso.", "A dog is called Bruno."]
LONG = "The cat is called Miso. " * 200


@pytest.fixture(scope="module")
def reranker():
    with needs.model(RERANKER, threads=1) as model:
        yield model


@pytest.fixture(scope="module")
def expected(reranker):
    return [(ranked.index, ranked.score) for ranked in reranker.rerank(QUERY, DOCUMENTS)]


@pytest.fixture(scope="module")
def server(serving, tiny_folder, encoder, reranker):
    with serving(tiny_folder, ENCODER, RERANKER, "--threads", 1) as server:
        yield server


def post(server, **fields):
    return server.http.post("/v1/rerank", json={"query": QUERY, "documents": DOCUMENTS} | fields)


def pairs(answer):
    return [(result.index, result.relevance_score) for result in answer.results]


def test_coheres_first_client(server, expected):
    client = needs.module("cohere").Client("unused", base_url=server.url)
    assert pairs(client.rerank(query=QUERY, documents=DOCUMENTS)) == expected
    objects = [{"text": text, "id": "x"} for text in DOCUMENTS]
    answer = client.rerank(query=QUERY, documents=objects, top_n=1, return_documents=True)
    assert pairs(answer) == expected[:1]
    assert answer.results[0].document.text == DOCUMENTS[1]
    titled = [{"title": text, "text": "unread"} for text in DOCUMENTS]
    assert pairs(client.rerank(query=QUERY, documents=titled, rank_fields=["title"])) == expected


def test_coheres_second_client(server, expected, reranker):
    cohere = needs.module("cohere")
    client, asked = cohere.ClientV2("unused", base_url=server.url), {"model": "any", "query": QUERY}
    assert pairs(client.rerank(**asked, documents=DOCUMENTS, top_n=9)) == expected
    with pytest.raises(cohere.BadRequestError, match=r"documents\[1\] with the query has"):
        client.rerank(**asked, documents=["Short.", LONG])
    for limit, read in ((3, "The cat is"), (4096, LONG)):
        (cut,) = reranker.rerank(QUERY, [read], truncate=True)
        answer = client.rerank(**asked, documents=[LONG], max_tokens_per_doc=limit)
        assert pairs(answer) == [(0, cut.score)]


def test_langchain_keeps_the_best_documents(server, monkeypatch):
    for name in ("LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")
    compressor = needs.module("langchain_cohere").CohereRerank(
        model="any", base_url=server.url, cohere_api_key="unused", top_n=1
    )
    documents = list(map(needs.module("langchain_core.documents").Document, DOCUMENTS))
    (best,) = compressor.compress_documents(documents, QUERY)
    assert best.page_content == DOCUMENTS[1]


def test_jinas_form(server, expected, reranker):
    answer = post(server, model="jina-reranker-v2-base-multilingual").json()
    assert answer["model"] == RERANKER
    assert answer["results"] == [
        {"index": index, "relevance_score": score, "document": {"text": DOCUMENTS[index]}}
        for index, score in expected
    ]
    encode = reranker.tokenizer.encode  # a pair has one marker fewer than its two texts
    n_tokens = sum(len(encode(QUERY) + encode(text)) - 1 for text in DOCUMENTS)
    assert answer["usage"]["total_tokens"] == n_tokens
    assert "document" not in post(server, return_documents=False).json()["results"][0]
    assert post(server, documents=[]).json()["results"] == []
    assert len(post(server, documents=[LONG], truncate=True).json()["results"]) == 1


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"query": None}, "'query' is missing"),
        ({"query": "a" * 100_001}, "at most 100000"),
        ({"documents": "one"}, "'documents' is not valid"),
        ({"documents": ["a", {"image": "b"}]}, "entry 1"),
        ({"documents": ["a"] * 2049}, "at most 2048"),
        ({"top_n": -2}, "top_n"),
        ({"model": ENCODER}, "is an embedding model"),
        ({"model": "tiny"}, "does not rerank"),
    ],
)
def test_refusals_name_their_cause(server, fields, cause):
    answer = post(server, **fields)
    assert answer.status_code == 400
    assert cause in answer.json()["error"]["message"]


def test_a_reranker_does_nothing_else(server):
    for path, body in (("embeddings", {"input": "a"}), ("completions", {"prompt": "a"})):
        answer = server.http.post(f"/v1/{path}", json=body | {"model": RERANKER})
        assert (answer.status_code, "is a reranker" in answer.text) == (400, True)
    assert server.ollama().show(RERANKER).capabilities == ["rerank"]


def test_shortened_vectors_have_length_1(server, encoder):
    start = encoder.embed("A cat.")[0, :7]
    answer = server.client.embeddings.create(
        model="any", input="A cat.", dimensions=7, encoding_format="float"
    )
    (ollamas,) = server.ollama().embed("any", "A cat.", dimensions=7).embeddings
    for vector in (answer.data[0].embedding, ollamas):
        np.testing.assert_allclose(vector, start / np.linalg.norm(start), atol=1e-6)


def test_a_yes_no_decoder_beside_an_embedder_with_prompts(serving, encoder, tmp_path):
    judge = retrievers.body(
        tmp_path / "judge", "qwen3", "AutoModelForCausalLM", retrievers.PAIR_TEMPLATE
    )
    prompted = shutil.copytree(encoder.path, tmp_path / "prompted")
    prompts = {"prompts": {"query": "find this: "}, "default_prompt_name": "query"}
    (prompted / "config_sentence_transformers.json").write_text(json.dumps(prompts))
    with skainet.load(judge, threads=1) as model:
        expected = [ranked.score for ranked in model.rerank(QUERY, DOCUMENTS)]
    with serving(judge, prompted, "--threads", 1) as server:
        results = post(server, model="judge").json()["results"]
        assert [result["relevance_score"] for result in results] == expected
        for name, n_tokens in ((None, 7), ("document", 4)):
            body = {"input": "a cat", "prompt_name": name}
            answer = server.http.post("/v1/embeddings", json=body).json()
            assert answer["usage"]["prompt_tokens"] == n_tokens


def test_dimensions_may_exceed_the_models_default(serving, tmp_path):
    with skainet.load(source := stages.embedder(tmp_path / "m"), threads=1) as model:
        start = model.embed("A cat.", dimensions=25)[0]
        assert model.max_dimensions == stages.WIDTH
    with serving(source, "--threads", 1) as server:
        usual, longer, too_long = (
            server.http.post("/api/embed", json={"input": "A cat.", "dimensions": n}).json()
            for n in (None, 25, stages.WIDTH + 1)
        )
    np.testing.assert_allclose(usual["embeddings"], [start[: stages.DEFAULT_WIDTH]], atol=1e-6)
    np.testing.assert_allclose(longer["embeddings"], [start / np.linalg.norm(start)], atol=1e-6)
    assert f"have {stages.WIDTH} dimensions" in too_long["error"]
